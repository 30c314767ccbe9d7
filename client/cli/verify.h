#pragma once

#include "client/cli/server.h"

namespace resident::cli {

// Fails if a replica was damaged. The request holds the device as it was typed.
Status Verify(Server& server, v1::VerifyRequest request, bool json);

}  // namespace resident::cli

#pragma once

#include "client/cli/server.h"

namespace resident::cli {

// Fails if a replica was damaged. `request` holds the device as the user typed it.
Status Verify(Server& server, v1::VerifyRequest request, bool json);

}  // namespace resident::cli

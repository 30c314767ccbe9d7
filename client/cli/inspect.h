// The commands ls and cat.
#pragma once

#include <string>

#include "client/cli/server.h"

namespace resident::cli {

Status List(Server& server, bool json);
Status ListCluster(Server& server, bool json);

// Writes a dataset's bytes to standard output. `request` holds the device as the user typed it.
Status Print(Server& server, v1::ReadRequest request);

}  // namespace resident::cli

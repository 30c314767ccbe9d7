// The read-only commands.
#pragma once

#include <string>

#include "client/cli/server.h"

namespace resident::cli {

Status List(Server& server, bool json);
Status ListCluster(Server& server, bool json);
Status Show(Server& server, const std::string& name, bool json);

// Writes a dataset's bytes to standard output. `request` holds the device as the user typed it.
Status Print(Server& server, v1::ReadRequest request);

// Returns text such as "15.0 GiB resident, 45.0 GiB saved by sharing, 63.7 GiB of 79.6 GiB free".
std::string Describe(const v1::Device& device);

}  // namespace resident::cli

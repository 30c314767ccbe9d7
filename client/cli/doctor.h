#pragma once

#include "client/cli/server.h"

namespace resident::cli {

// Checks that this process could acquire datasets from the server, and prints the findings. Fails
// if it found a problem. Never starts a server.
Status Doctor(Server& server, const std::vector<std::string>& paths, bool json);

}  // namespace resident::cli

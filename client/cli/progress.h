#pragma once

#include <string>
#include <thread>

#include "client/cli/server.h"

namespace resident::cli {

// Draws the load of dataset `name` on standard error, if that is a terminal, for as long as the
// result lives.
std::jthread ShowProgress(Server& server, const std::string& name);

}  // namespace resident::cli

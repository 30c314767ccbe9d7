#pragma once

#include <string>
#include <thread>

#include "client/cli/server.h"

namespace resident::cli {

// A resident_wait_callback that draws a bar, if standard error is a terminal.
int DrawProgress(void* context, uint64_t loaded, uint64_t size);
void ClearProgress();

// Draws the progress of loading dataset `name` until the result is destroyed. Does nothing unless
// standard error is a terminal.
std::jthread ShowProgress(Server& server, const std::string& name);

}  // namespace resident::cli

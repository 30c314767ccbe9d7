// Runs a child program transparently, so that this process's parent notices no difference.
#pragma once

#include <string>
#include <vector>

#include "common/error.h"

namespace resident::cli {

// Runs a command, relays this process's signals to it, and returns its wait status. The child is
// killed if this process is. If the command cannot start, the child prints why and exits with the
// status that a shell would use.
Result<int> RunChild(std::vector<std::string> command);

// Ends this process with the exit code or the signal in `wait_status`.
[[noreturn]] void ExitWithStatus(int wait_status);

}  // namespace resident::cli

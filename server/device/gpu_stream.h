#pragma once

#include <functional>

#include "common/gpu.h"

namespace resident::server {

// Has `queue` put work on a stream of its own in the current context, and sleeps until that work
// has ended. The driver's own waits would keep a processor busy.
Status RunOnNewStream(const Driver& driver, const std::function<Status(CUstream)>& queue);

}  // namespace resident::server

// Routes programs that do not link the driver to the hooks. The CUDA runtime, static or shared,
// finds cuGetProcAddress with dlsym and everything else with cuGetProcAddress, so the shim also
// defines dlsym.
#pragma once

#include <string_view>

#include "shim/call.h"

namespace resident::shim {

// Returns the driver's own function, or null if the driver is not loaded or is too old to have it.
Entry* RealFunction(Hook& hook);

// Replaces `function`, which the driver returned for `name`, with its hook. Only the function's
// address identifies its version and its default stream. Returns false if `name` is hooked but
// `function` is a version that the shim does not know.
bool SwapForHook(std::string_view name, void*& function);

}  // namespace resident::shim

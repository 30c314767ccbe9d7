#pragma once

#include <functional>

namespace resident::shim {

// Calls `inspect` periodically from a background thread. Also calls it with `is_last` when the
// process exits or is about to die of SIGINT or SIGTERM. If the process ends in any other way, the
// latest periodic result is the one reported. Call this function only once.
void StartInspector(std::function<void(bool is_last)> inspect);

// Whether the inspection at exit has begun. A periodic one must not overwrite its results.
bool IsExiting();

}  // namespace resident::shim

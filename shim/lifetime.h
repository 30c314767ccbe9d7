// The process's single Interposer. The shim does nothing until the program initializes CUDA.
#pragma once

#include "shim/interposer.h"

namespace resident::shim {

// Creates the interposer if there is none yet. Called after each successful cuInit.
void StartInterposer();

// Returns null before StartInterposer, in a forked child, and if the settings are invalid or select
// nothing.
Interposer* TheInterposer();

// Called on each cuMemAlloc, to start the inspector under --suggest. The inspector's exit handler
// must run before the CUDA runtime's, so it must be registered after the runtime's.
void OnAllocation();

// Stops selecting allocations, because the program has obtained the driver function `name`, which
// could use memory without the shim's knowledge.
void OnUnhookedFunction(std::string_view name);

}  // namespace resident::shim

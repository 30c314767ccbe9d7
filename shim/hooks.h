#pragma once

#include <span>

#include "shim/call.h"

namespace resident::shim {

// Returns all hooks. Safe to call before any static constructor has run.
std::span<Hook* const> Hooks();

}  // namespace resident::shim

#pragma once

namespace resident {

inline constexpr const char* kRelease = "0.1.0";

}  // namespace resident

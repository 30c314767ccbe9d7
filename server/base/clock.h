// The server's notions of time.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

namespace resident::server {

using Time = std::chrono::steady_clock::time_point;
using Duration = std::chrono::steady_clock::duration;

// Timeouts read the time through a Clock, so that tests can move it.
using Clock = std::function<Time()>;

// Longer than any server runs, and short enough to add to a Time.
inline constexpr Duration kNever = std::chrono::years(100);

inline Time Now() { return std::chrono::steady_clock::now(); }

// Nanoseconds since 1970 on some node's clock. Stamps order the changes that different nodes made.
using Stamp = int64_t;

inline Stamp StampNow() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}

}  // namespace resident::server

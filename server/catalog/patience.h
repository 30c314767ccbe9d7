#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "common/error.h"
#include "server/base/clock.h"

namespace resident::server {

// Whether a caller still wants its answer. Empty means that it always does.
using Patience = std::function<bool()>;

inline Status Check(const Patience& patience) {
  if (patience && !patience()) return Fail(kCancelled, "the caller stopped waiting");
  return {};
}

// Waits for `done`, and looks now and then whether the caller has left.
Status WaitUntil(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
                 const Patience& patience, const auto& done) {
  while (!changed.wait_for(lock, std::chrono::milliseconds(100), done)) {
    RETURN_IF_ERROR(Check(patience));
  }
  return {};
}

}  // namespace resident::server

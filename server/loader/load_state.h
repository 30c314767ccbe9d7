#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <tuple>

#include "common/error.h"
#include "server/base/request_context.h"
#include "server/loader/early_progress.h"

namespace resident::server {

// What a load has in common with all who wait for it. Thread-safe.
class LoadState {
 public:
  LoadState() = default;
  explicit LoadState(const Urgency& urgency) : urgency_(urgency) {}

  // That of the most urgent of them.
  Urgency urgency() const {
    const std::scoped_lock lock(mutex_);
    return urgency_;
  }
  void RaiseUrgency(const Urgency& urgency) {
    const std::scoped_lock lock(mutex_);
    urgency_ = std::max(urgency_, urgency);
  }

  // Why it cannot begin, while it waits for memory.
  std::optional<Error> shortage() const {
    const std::scoped_lock lock(mutex_);
    return shortage_;
  }
  void set_shortage(std::optional<Error> shortage) {
    const std::scoped_lock lock(mutex_);
    shortage_ = std::move(shortage);
  }

  std::atomic<uint64_t> loaded = 0;  // In bytes.
  EarlyProgress early;

 private:
  mutable std::mutex mutex_;
  Urgency urgency_;
  std::optional<Error> shortage_;
};

}  // namespace resident::server

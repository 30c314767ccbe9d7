#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <tuple>

#include "common/error.h"
#include "server/loader/arrivals.h"

namespace resident::server {

// How much a caller's request matters. Of two, the greater is served first.
struct Urgency {
  using Time = std::chrono::steady_clock::time_point;

  // What orders those who wait for memory, where each has a deadline and keeps its turn.
  auto rank() const { return std::tuple(priority, !prefetch); }

  auto operator<=>(const Urgency& other) const {
    return std::tuple(rank(), other.deadline.value_or(Time::max())) <=>
           std::tuple(other.rank(), deadline.value_or(Time::max()));
  }

  int32_t priority = 0;
  bool prefetch = false;
  std::optional<Time> deadline;
};

// What a load has in common with all who wait for it. Thread-safe.
class Errand {
 public:
  Errand() = default;
  explicit Errand(const Urgency& urgency) : urgency_(urgency) {}

  // That of the most urgent of them.
  Urgency urgency() const {
    const std::scoped_lock lock(mutex_);
    return urgency_;
  }
  void Hasten(const Urgency& urgency) {
    const std::scoped_lock lock(mutex_);
    urgency_ = std::max(urgency_, urgency);
  }

  // Why it cannot begin, while it waits for memory.
  std::optional<Error> obstacle() const {
    const std::scoped_lock lock(mutex_);
    return obstacle_;
  }
  void set_obstacle(std::optional<Error> obstacle) {
    const std::scoped_lock lock(mutex_);
    obstacle_ = std::move(obstacle);
  }

  std::atomic<uint64_t> loaded = 0;  // In bytes.
  Arrivals arrivals;

 private:
  mutable std::mutex mutex_;
  Urgency urgency_;
  std::optional<Error> obstacle_;
};

}  // namespace resident::server

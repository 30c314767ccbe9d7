#pragma once

#include <atomic>
#include <optional>

#include "server/base/worker_pool.h"
#include "server/loader/early_progress.h"

namespace resident::server {

// The state that a load shares with all the requests that wait for it. Thread-safe.
class LoadState : public SharedUrgency {
 public:
  LoadState() = default;
  explicit LoadState(const Urgency& urgency) : SharedUrgency(urgency) {}

  std::atomic<uint64_t> loaded = 0;     // In bytes.
  std::atomic<bool> has_tail = false;   // A spilled replica has its part of the host cache.
  std::atomic<bool> has_moved = false;  // Seal has replaced the memory that a client wrote.
  EarlyProgress early;
};

}  // namespace resident::server

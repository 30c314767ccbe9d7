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

  // While the load waits for memory, returns the error that says what is lacking.
  std::optional<Error> shortage() const {
    const MutexLock lock(shortage_mutex_);
    return shortage_;
  }
  void set_shortage(std::optional<Error> shortage) {
    const MutexLock lock(shortage_mutex_);
    shortage_ = std::move(shortage);
  }

  std::atomic<uint64_t> loaded = 0;  // In bytes.
  EarlyProgress early;

 private:
  mutable Mutex shortage_mutex_;
  std::optional<Error> shortage_ GUARDED_BY(shortage_mutex_);
};

}  // namespace resident::server

#pragma once

#include <immintrin.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "common/fd.h"

namespace resident::remote {

// How long a thread polls before it sleeps. A call passes five threads, and waking them all takes
// about 0.3 ms, so only a long wait can afford to sleep. It is zero on a machine with few cores,
// where polling would hold up the other threads.
std::chrono::microseconds SpinTime();

// A mutex with a condition variable, whose waiters poll for SpinTime before they sleep.
class Monitor {
 public:
  using Lock = std::unique_lock<std::mutex>;

  Lock Enter() { return Lock(mutex_); }

  // Requires the lock.
  void Notify() {
    ++changes_;
    changed_.notify_all();
  }

  // Returns whether the condition holds, which it may not at the deadline.
  bool Await(Lock& lock, const auto& condition, Deadline deadline = kNoDeadline) {
    if (condition()) return true;
    const Deadline spin_end = std::min(deadline, DeadlineIn(SpinTime()));
    while (DeadlineIn({}) < spin_end) {
      const uint64_t seen = changes_;
      lock.unlock();
      while (changes_ == seen && DeadlineIn({}) < spin_end) _mm_pause();
      // The notifier still has the lock, and waiting for it would put this thread to sleep.
      while (!lock.try_lock()) _mm_pause();
      if (condition()) return true;
    }
    if (deadline != kNoDeadline) {
      return DeadlineIn({}) < deadline && changed_.wait_until(lock, deadline, condition);
    }
    changed_.wait(lock, condition);
    return true;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<uint64_t> changes_ = 0;
};

}  // namespace resident::remote

#pragma once

#include <algorithm>
#include <utility>

#include "server/base/mutex.h"

namespace resident::server {

// Lets one thread sleep until the earliest time that any other has asked for. Thread-safe.
class Alarm {
 public:
  explicit Alarm(Clock clock) : clock_(std::move(clock)) {}

  // Makes Sleep return no later than `time`.
  void WakeBy(Time time) {
    const MutexLock lock(mutex_);
    if (time >= due_) return;
    due_ = time;
    moved_.NotifyAll();
  }

  // Sleeps until the alarm is due, and clears it. Returns false if `token` is cancelled first.
  bool Sleep(const CancellationToken& token) {
    const MutexLock lock(mutex_);
    while (!token.stop_requested() && clock_() < due_) {
      moved_.Wait(mutex_, token, Now() + (std::min(due_, clock_() + kNever) - clock_()));
    }
    due_ = Time::max();
    return !token.stop_requested();
  }

 private:
  const Clock clock_;
  Mutex mutex_;
  CondVar moved_;
  Time due_ GUARDED_BY(mutex_) = Time::max();
};

}  // namespace resident::server

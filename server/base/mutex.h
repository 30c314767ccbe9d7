// A mutex and a condition variable with annotations that clang checks. They wrap the standard
// library's, because TSan cannot see into the prebuilt absl::Mutex.
//
// docs/architecture.md gives the lock order. No thread holds a Mutex during disk I/O or a callback.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "server/base/cancellation.h"
#include "server/base/clock.h"

#ifdef __clang__
#define THREAD_ANNOTATION(annotation) __attribute__((annotation))
#else
#define THREAD_ANNOTATION(annotation)
#endif

// The member may be used only while `mutex` is held.
#define GUARDED_BY(mutex) THREAD_ANNOTATION(guarded_by(mutex))

// The function may be called only while `mutex` is held.
#define REQUIRES(mutex) THREAD_ANNOTATION(requires_capability(mutex))

namespace resident::server {

class THREAD_ANNOTATION(capability("mutex")) Mutex {
 public:
  void lock() THREAD_ANNOTATION(acquire_capability()) { mutex_.lock(); }
  void unlock() THREAD_ANNOTATION(release_capability()) { mutex_.unlock(); }
  bool try_lock() THREAD_ANNOTATION(try_acquire_capability(true)) { return mutex_.try_lock(); }

 private:
  std::mutex mutex_;
};

// Holds a mutex until the end of the scope.
class THREAD_ANNOTATION(scoped_lockable) MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) THREAD_ANNOTATION(acquire_capability(mutex)) : mutex_(mutex) {
    mutex_.lock();
  }
  MutexLock(const MutexLock&) = delete;
  ~MutexLock() THREAD_ANNOTATION(release_capability()) { mutex_.unlock(); }

 private:
  Mutex& mutex_;
};

// Releases a mutex that is held, and takes it again at the end of the scope.
class THREAD_ANNOTATION(scoped_lockable) MutexUnlock {
 public:
  explicit MutexUnlock(Mutex& mutex) THREAD_ANNOTATION(release_capability(mutex)) : mutex_(mutex) {
    mutex_.unlock();
  }
  MutexUnlock(const MutexUnlock&) = delete;
  ~MutexUnlock() THREAD_ANNOTATION(release_capability()) { mutex_.lock(); }

 private:
  Mutex& mutex_;
};

// Wait takes no predicate, because clang cannot check the locks in a lambda. Call it in a loop.
class CondVar {
 public:
  // Releases `mutex` and sleeps until it is notified. Returns false if `token` is cancelled or
  // `deadline` passes first.
  bool Wait(Mutex& mutex, const CancellationToken& token = {}, Time deadline = Time::max())
      REQUIRES(mutex) {
    const auto notified = [this, seen = notifications_.load()] { return notifications_ != seen; };
    if (deadline == Time::max()) return condition_.wait(mutex, token, notified);
    return condition_.wait_until(mutex, token, deadline, notified);
  }

  void NotifyOne() {
    ++notifications_;
    condition_.notify_one();
  }

  void NotifyAll() {
    ++notifications_;
    condition_.notify_all();
  }

 private:
  std::atomic<uint64_t> notifications_ = 0;
  std::condition_variable_any condition_;
};

// Sleeps for `time`. Returns false if `token` is cancelled first.
inline bool SleepFor(Duration time, const CancellationToken& token) {
  Mutex mutex;
  const MutexLock lock(mutex);
  CondVar().Wait(mutex, token, Now() + time);
  return !token.stop_requested();
}

}  // namespace resident::server

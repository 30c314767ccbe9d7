#pragma once

#include <functional>

#include "common/error.h"
#include "server/base/mutex.h"

namespace resident::server {

// Runs each task on a thread of its own, so that a slow task delays no other. Thread-safe.
class ThreadGroup {
 public:
  ~ThreadGroup() { Join(); }

  // Fails with SYSTEM_FAILED if the system refuses a thread.
  Status Start(std::move_only_function<void()> task);

  // Waits until every task has returned and has been destroyed.
  void Join();

 private:
  void CountFinished();

  Mutex mutex_;
  CondVar finished_;
  size_t running_ GUARDED_BY(mutex_) = 0;
};

}  // namespace resident::server

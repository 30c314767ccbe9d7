#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <thread>
#include <vector>

#include "server/base/mutex.h"
#include "server/base/request_context.h"

namespace resident::server {

// The highest urgency among the requests that wait for one piece of work. Thread-safe.
class SharedUrgency {
 public:
  explicit SharedUrgency(const Urgency& urgency = {}) : urgency_(urgency) {}

  Urgency urgency() const {
    const MutexLock lock(mutex_);
    return urgency_;
  }
  void RaiseUrgency(const Urgency& urgency) {
    const MutexLock lock(mutex_);
    urgency_ = std::max(urgency_, urgency);
  }

 private:
  mutable Mutex mutex_;
  Urgency urgency_ GUARDED_BY(mutex_);
};

// Runs the steps of tasks in parallel. After each step a worker turns to the most urgent task, and
// equally urgent tasks share the workers. A task's caller runs its steps too, so no task starves.
//
// A task is stalled if none of its steps has begun or ended for `stall_time`. The pool replaces the
// workers of stalled tasks. Replacements serve only tasks that have completed a step, so tasks that
// hang from the start cannot use them up. Thread-safe.
class WorkerPool {
 public:
  // A task that runs alone gets `threads` threads, including its caller's.
  WorkerPool(int threads, Duration stall_time, Clock clock = Now)
      : threads_(threads), stall_time_(stall_time), clock_(std::move(clock)) {}

  // Calls `step` with each number below `steps`, until a call returns false. `step` must not throw.
  void Run(uint64_t steps, const SharedUrgency& urgency, const std::function<bool(uint64_t)>& step);

 private:
  struct Task {
    const SharedUrgency& urgency;
    const std::function<bool(uint64_t)>& step;
    uint64_t steps;
    Time stalls_at;
    uint64_t next = 0;
    size_t workers = 0;
    bool has_completed_step = false;
  };

  void WakeWorkers(uint64_t count) REQUIRES(mutex_);
  void RunWorker(const CancellationToken& stop);
  void RunStep(Task& task) REQUIRES(mutex_);
  Task* ChooseTask() REQUIRES(mutex_);
  size_t CountStalledWorkers(Time now) const REQUIRES(mutex_);

  const size_t threads_;
  const Duration stall_time_;
  const Clock clock_;

  Mutex mutex_;
  CondVar work_available_;
  CondVar task_done_;
  std::list<Task> tasks_ GUARDED_BY(mutex_);
  size_t busy_workers_ GUARDED_BY(mutex_) = 0;
  std::vector<std::jthread> workers_ GUARDED_BY(mutex_);
};

}  // namespace resident::server

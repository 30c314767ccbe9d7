#include "server/loader/worker_pool.h"

#include <algorithm>

namespace resident::server {

void WorkerPool::Run(uint64_t steps, const LoadState& load,
                     const std::function<bool(uint64_t)>& step) {
  std::unique_lock lock(mutex_);
  const auto task = tasks_.emplace(tasks_.end(), load, step, steps);
  if (steps > 1) Summon(steps - 1);
  while (task->next < task->steps) Advance(lock, *task);
  task_done_.wait(lock, [&] { return task->workers == 0; });
  tasks_.erase(task);
  if (!tasks_.empty()) work_.notify_all();  // One may have stood down for this thread.
}

void WorkerPool::Summon(uint64_t wanted) {
  wanted = std::min<uint64_t>(wanted, threads_ - 1);
  for (uint64_t woken = 0; woken < wanted; ++woken) work_.notify_one();
  try {
    while (workers_.size() < std::min(busy_ + wanted, threads_ - 1)) {
      workers_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the load is only slower.
  }
}

void WorkerPool::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  for (Task* task = nullptr; work_.wait(lock, stop, [&] { return (task = MostUrgent()); });) {
    ++busy_;
    ++task->workers;
    Advance(lock, *task);
    --busy_;
    if (--task->workers == 0 && task->next == task->steps) task_done_.notify_all();
  }
}

// Null if none has a step left, or if the callers of its equals use up the threads.
WorkerPool::Task* WorkerPool::MostUrgent() {
  Task* best = nullptr;
  Urgency most;
  size_t callers = 0;
  for (Task& task : tasks_) {
    if (task.next == task.steps) continue;
    const Urgency urgency = task.load.urgency();
    if (best && urgency < most) continue;
    if (!best || urgency > most) callers = 0;
    if (callers++ == 0 || task.workers < best->workers) best = &task;
    most = urgency;
  }
  return busy_ + callers < threads_ ? best : nullptr;
}

void WorkerPool::Advance(std::unique_lock<std::mutex>& lock, Task& task) {
  const uint64_t number = task.next++;
  lock.unlock();
  const bool succeeded = task.step(number);
  lock.lock();
  if (!succeeded) task.next = task.steps;
}

}  // namespace resident::server

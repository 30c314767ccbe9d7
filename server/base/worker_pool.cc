#include "server/base/worker_pool.h"

namespace resident::server {
namespace {

// With replacements, a pool grows to at most this many times its number of threads.
constexpr size_t kMaxPoolGrowth = 8;

}  // namespace

void WorkerPool::Run(uint64_t steps, const SharedUrgency& urgency,
                     const std::function<bool(uint64_t)>& step) {
  const MutexLock lock(mutex_);
  const auto task = tasks_.emplace(tasks_.end(), urgency, step, steps, clock_() + stall_time_);
  while (task->next < steps) {
    // No timer watches for stalls. Each caller checks between its own steps.
    if (task->next == 0 || ChooseTask()) WakeWorkers(steps - task->next - 1);
    RunStep(*task);
  }
  while (task->workers > 0) task_done_.Wait(mutex_);
  tasks_.erase(task);
  if (!tasks_.empty()) work_available_.NotifyAll();  // A worker can take this thread's place.
}

void WorkerPool::WakeWorkers(uint64_t count) try {
  count = std::min(count, threads_ - 1);
  for (uint64_t woken = 0; woken < count; ++woken) work_available_.NotifyOne();
  const size_t wanted =
      std::min({busy_workers_ + count, CountStalledWorkers(clock_()) + threads_ - 1,
                kMaxPoolGrowth * threads_});
  while (workers_.size() < wanted) {
    workers_.emplace_back([this](const CancellationToken& stop) { RunWorker(stop); });
  }
} catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the task is only slower.
}

void WorkerPool::RunWorker(const CancellationToken& stop) {
  const MutexLock lock(mutex_);
  do {
    while (Task* task = ChooseTask()) {
      ++busy_workers_;
      ++task->workers;
      RunStep(*task);
      --busy_workers_;
      if (--task->workers == 0 && task->next == task->steps) task_done_.NotifyAll();
    }
  } while (work_available_.Wait(mutex_, stop));
}

void WorkerPool::RunStep(Task& task) {
  const uint64_t number = task.next++;
  task.stalls_at = clock_() + stall_time_;
  bool succeeded = false;
  {
    const MutexUnlock unlock(mutex_);
    succeeded = task.step(number);
  }
  task.stalls_at = clock_() + stall_time_;
  task.has_completed_step = true;
  if (!succeeded) task.next = task.steps;
}

// Returns the most urgent task that can use a worker, and among equals the one with the fewest
// workers. Returns null if the busy workers and the callers of those tasks use up the threads.
WorkerPool::Task* WorkerPool::ChooseTask() {
  const Time now = clock_();
  const bool is_replacement = busy_workers_ + 1 >= threads_;
  Task* best = nullptr;
  Urgency highest;
  size_t callers = 0;
  for (Task& task : tasks_) {
    if (task.next == task.steps || now > task.stalls_at) continue;
    if (is_replacement && !task.has_completed_step) continue;
    const Urgency urgency = task.urgency.urgency();
    if (best && urgency < highest) continue;
    if (!best || urgency > highest) callers = 0;
    if (callers++ == 0 || task.workers < best->workers) best = &task;
    highest = urgency;
  }
  return busy_workers_ - CountStalledWorkers(now) + callers < threads_ ? best : nullptr;
}

size_t WorkerPool::CountStalledWorkers(Time now) const {
  size_t count = 0;
  for (const Task& task : tasks_) count += now > task.stalls_at ? task.workers : 0;
  return count;
}

}  // namespace resident::server

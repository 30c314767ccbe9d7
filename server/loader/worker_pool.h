#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "server/loader/load_state.h"

namespace resident::server {

// The copy workers. After each step a worker turns to the most urgent task, and equals share them.
// A task's caller works on it too, so no task starves, and one that hangs can slow another but
// never stop it. Thread-safe.
class WorkerPool {
 public:
  // A task that is alone gets `threads` threads, with its caller's.
  explicit WorkerPool(int threads) : threads_(threads) {}

  // Calls `step` with each number below `steps`, until one returns false. It must not throw.
  void Run(uint64_t steps, const LoadState& load, const std::function<bool(uint64_t)>& step);

 private:
  struct Task {
    const LoadState& load;
    const std::function<bool(uint64_t)>& step;
    uint64_t steps;
    uint64_t next = 0;
    size_t workers = 0;
  };

  void Summon(uint64_t wanted);
  void Work(const std::stop_token& stop);
  Task* MostUrgent();
  static void Advance(std::unique_lock<std::mutex>& lock, Task& task);

  const size_t threads_;
  std::mutex mutex_;
  std::condition_variable_any work_;
  std::condition_variable task_done_;
  std::list<Task> tasks_;
  size_t busy_ = 0;
  std::vector<std::jthread> workers_;
};

}  // namespace resident::server

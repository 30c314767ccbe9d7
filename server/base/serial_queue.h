#pragma once

#include <deque>
#include <functional>
#include <set>
#include <string>

#include "server/base/thread_group.h"

namespace resident::server {

// Works through keys in their order, one at a time, on a thread that runs only while there are any.
// A key that is waiting is not added again. Join `threads` before destroying it. Thread-safe.
class SerialQueue {
 public:
  SerialQueue(ThreadGroup& threads, std::function<void(const std::string&)> work)
      : threads_(threads), work_(std::move(work)) {}

  // If the system refuses a thread, the key waits for the next call.
  void Add(const std::string& key) {
    const MutexLock lock(mutex_);
    if (waiting_.insert(key).second) order_.push_back(key);
    if (!is_running_) is_running_ = threads_.Start([this] { RunAll(); }).has_value();
  }

 private:
  void RunAll() {
    const MutexLock lock(mutex_);
    while (!order_.empty()) {
      const std::string key = waiting_.extract(order_.front()).value();
      order_.pop_front();
      const MutexUnlock unlock(mutex_);
      work_(key);
    }
    is_running_ = false;
  }

  ThreadGroup& threads_;
  const std::function<void(const std::string&)> work_;
  Mutex mutex_;
  std::deque<std::string> order_ GUARDED_BY(mutex_);
  std::set<std::string> waiting_ GUARDED_BY(mutex_);
  bool is_running_ GUARDED_BY(mutex_) = false;
};

}  // namespace resident::server

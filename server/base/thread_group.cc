#include "server/base/thread_group.h"

#include <system_error>
#include <thread>

namespace resident::server {

Status ThreadGroup::Start(std::move_only_function<void()> task) try {
  {
    const MutexLock lock(mutex_);
    ++running_;
  }
  std::thread([this, task = std::move(task)]() mutable {
    std::exchange(task, nullptr)();
    CountFinished();
  }).detach();
  return {};
} catch (const std::system_error& refusal) {
  CountFinished();
  return Fail(kSystemFailed, "cannot start a thread: ", refusal.what());
}

void ThreadGroup::Join() {
  const MutexLock lock(mutex_);
  while (running_ > 0) finished_.Wait(mutex_);
}

void ThreadGroup::CountFinished() {
  const MutexLock lock(mutex_);
  if (--running_ == 0) finished_.NotifyAll();
}

}  // namespace resident::server

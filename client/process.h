// Fork safety. A child that kept its parent's descriptors would keep the parent's leases and GPU
// memory alive after the parent had died.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

#include "common/error.h"
#include "common/fd.h"

namespace resident::client {

// Locks all state that a forked child may continue to use. A fork waits for this lock, so nothing
// may block while holding it.
std::unique_lock<std::recursive_mutex> LockProcess();

// Returns a number that differs between a process and its forked child, even if their pids are
// equal.
uint64_t ProcessGeneration();

// Moves `fd` to a high number if one is free. The kernel closes a dead process's descriptors from
// the highest down, and closing the GPU driver's takes tens of milliseconds.
Fd ClosedFirstAtDeath(Fd fd);

// Runs `body` on a detached thread with all signals blocked, so that it receives none of the
// program's. Running out of memory ends only that thread.
Status StartThread(std::function<void()> body);

// A descriptor that is closed in a forked child, where get() returns -1.
class ProcessFd {
 public:
  ProcessFd() = default;

  // The caller must have held LockProcess since before `fd` was opened.
  explicit ProcessFd(Fd fd);

  // Calls `open` and takes ownership of the result, with no fork in between. `open` must not block.
  static Result<ProcessFd> Open(const std::function<Result<Fd>()>& open);

  int get() const { return fd_ ? fd_->get() : -1; }

 private:
  struct Close {
    void operator()(Fd* fd) const;
  };

  std::unique_ptr<Fd, Close> fd_;
};

}  // namespace resident::client

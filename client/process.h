// Surviving fork(). A child that kept its parent's descriptors would keep its leases and its GPU
// memory alive after the parent had died.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

#include "common/error.h"
#include "common/fd.h"

namespace resident::client {

// Guards all state that a child may go on using. No fork happens while it is held, so nothing may
// block under it.
std::unique_lock<std::recursive_mutex> LockProcess();

// Differs between a process and its forked child, even where their ids are equal.
uint64_t ProcessGeneration();

// The same file under a high number, if one is free. The kernel closes a dead process's descriptors
// from the top down, and the GPU driver takes tens of milliseconds over its own.
Fd ClosedFirstAtDeath(Fd fd);

// A descriptor that a forked child does not have: there it reads as -1.
class ProcessFd {
 public:
  ProcessFd() = default;

  // The caller has held LockProcess since before `fd` was opened.
  explicit ProcessFd(Fd fd);

  // Takes what `open` returns, with no fork in between. `open` must not block.
  static Result<ProcessFd> Open(const std::function<Result<Fd>()>& open);

  int get() const { return fd_ ? fd_->get() : -1; }

 private:
  struct Close {
    void operator()(Fd* fd) const;
  };

  std::unique_ptr<Fd, Close> fd_;
};

}  // namespace resident::client

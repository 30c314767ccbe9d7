#pragma once

#include <chrono>
#include <cstdint>
#include <utility>

#include "common/error.h"

namespace resident {

// Owns a file descriptor, or none.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept;
  ~Fd();

  int get() const { return fd_; }
  [[nodiscard]] int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// A memory segment in the form that is passed between processes. It does not own the descriptor.
struct SegmentFd {
  int fd;
  uint64_t size;
};

// Returns the sum of the sizes of `segments`, which may be of any segment type.
uint64_t TotalSize(const auto& segments) {
  uint64_t size = 0;
  for (const auto& segment : segments) size += segment.size;
  return size;
}

using Deadline = std::chrono::steady_clock::time_point;
inline constexpr Deadline kNoDeadline = Deadline::max();

inline Deadline DeadlineIn(std::chrono::steady_clock::duration time) {
  return std::chrono::steady_clock::now() + time;
}

inline Failure TimedOut() { return Fail(kDeadlineExceeded, "the server did not answer in time"); }

// Returns whether the socket's peer has closed it. Does not block.
bool HungUp(int socket);

// Waits until poll() reports one of `events` or a hang-up on `fd`, or fails with DEADLINE_EXCEEDED.
Status Await(int fd, short events, Deadline deadline);

}  // namespace resident

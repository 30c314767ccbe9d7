#include "common/fd.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

namespace resident {

Fd& Fd::operator=(Fd&& other) noexcept {
  Fd taken(std::move(other));
  std::swap(fd_, taken.fd_);
  return *this;
}

Fd::~Fd() {
  if (fd_ >= 0) close(fd_);
}

bool HungUp(int socket) {
  pollfd entry{.fd = socket, .events = POLLRDHUP};
  return poll(&entry, 1, 0) > 0;
}

Status Await(int fd, short events, Deadline deadline) {
  using std::chrono::milliseconds;
  for (;;) {
    const auto left = std::chrono::ceil<milliseconds>(deadline - std::chrono::steady_clock::now());
    pollfd entry{.fd = fd, .events = events};
    const int ready = poll(&entry, 1, static_cast<int>(std::clamp<long>(left.count(), 0, INT_MAX)));
    if (ready > 0) return {};
    if (ready < 0 && errno != EINTR) return SystemFailure("poll");
    if (left <= milliseconds(0)) return TimedOut();
  }
}

}  // namespace resident

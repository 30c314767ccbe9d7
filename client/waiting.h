// Lets a caller hear, and give up, while the library waits for the server.
#pragma once

#include <functional>

#include "common/fd.h"

namespace resident::client {

// While one lives, this thread's waits for the server call `tick` ten times a second, and end with
// its failure. Waits inside `tick` do not call it again.
class Ticker {
 public:
  explicit Ticker(std::function<Status()> tick);
  Ticker(const Ticker&) = delete;
  ~Ticker();

  // Await, for a reply.
  static Status AwaitReply(int socket, Deadline deadline);

  // Sleeps for a short time, and ticks if that is due.
  static Status Pause(std::chrono::milliseconds time);

 private:
  Status Tick();

  const std::function<Status()> tick_;
  Ticker* const outer_;
  Deadline due_;
};

}  // namespace resident::client

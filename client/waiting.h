// Lets a caller receive progress, and cancel, while the library waits for the server.
#pragma once

#include <functional>

#include "common/fd.h"

namespace resident::client {

// While a Ticker exists, this thread's waits for the server call `tick` ten times a second, and
// fail if `tick` fails. Waits inside `tick` do not call it again.
class Ticker {
 public:
  explicit Ticker(std::function<Status()> tick);
  Ticker(const Ticker&) = delete;
  ~Ticker();

  // Waits until `socket` is readable, and calls the current Ticker meanwhile.
  static Status AwaitReply(int socket, Deadline deadline);

  // Sleeps for a short time, and then calls the current Ticker if a tick is due.
  static Status Pause(std::chrono::milliseconds time);

 private:
  Status Tick();

  const std::function<Status()> tick_;
  Ticker* const outer_;
  Deadline due_;
};

}  // namespace resident::client

#pragma once

#include <string>

#include "common/error.h"
#include "common/fd.h"

namespace resident::server {

// A server on its way into the background.
class Detachment {
 public:
  // Forks, and returns in the child alone, which has its own session, the root as its directory,
  // and none of the starter's descriptors but standard error. The parent exits with 0 when the
  // child calls Finish, or with 1 if it dies first. Call it before any thread is started.
  static Result<Detachment> Begin();

  // Sends standard error to the end of the file `log`, and lets the parent exit.
  Status Finish(const std::string& log);

 private:
  explicit Detachment(Fd ready) : ready_(std::move(ready)) {}

  Fd ready_;
};

}  // namespace resident::server

#pragma once

#include <atomic>
#include <cstdint>

#include "common/error.h"
#include "common/owned.h"

namespace resident::server {

// Lets only so many in at once, and refuses the rest. It must outlive its passes. Thread-safe.
class Gate {
 public:
  using Pass = Owned<Gate*>;

  Gate(uint32_t limit, const char* noun) : limit_(limit), noun_(noun) {}

  Result<Pass> Enter() {
    Pass pass(this, [](Gate* gate) { --gate->inside_; });
    if (++inside_ <= limit_) return pass;
    return Fail(kTooManyRequests, "the limit of ", Count(limit_, noun_),
                " is reached. Try again when some have ended.");
  }

 private:
  const uint32_t limit_;
  const char* const noun_;
  std::atomic<uint32_t> inside_ = 0;
};

}  // namespace resident::server

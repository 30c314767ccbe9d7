// What the lower layers know of the request that they work for.
#pragma once

#include <cstdint>
#include <optional>
#include <tuple>

#include "server/base/cancellation.h"
#include "server/base/clock.h"

namespace resident::server {

// How much a request matters. Of two, the greater is served first.
struct Urgency {
  // The order of requests that wait for memory. It ignores deadlines, since all of those have one.
  auto rank() const { return std::tuple(priority, !prefetch); }

  auto operator<=>(const Urgency& other) const {
    return std::tuple(rank(), other.deadline.value_or(Time::max())) <=>
           std::tuple(other.rank(), deadline.value_or(Time::max()));
  }

  int32_t priority = 0;
  bool prefetch = false;
  std::optional<Time> deadline;  // Until when the request may wait for memory.
};

struct RequestContext {
  bool MayWaitForMemory() const { return urgency.deadline > Now(); }

  Urgency urgency;
  CancellationToken cancellation;  // Cancelled when the caller no longer wants an answer.
};

}  // namespace resident::server

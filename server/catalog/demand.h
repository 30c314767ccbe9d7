#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "server/catalog/patience.h"
#include "server/loader/load_state.h"
#include "server/model/content.h"

namespace resident::server {

class Pledge;

// As resident.v1.Hints.
struct Hints {
  int32_t priority = 0;
  std::optional<Duration> deadline;
  uint64_t private_bytes = 0;
  bool prefetch = false;  // The call is a Prefetch.
};

// One call's hints, from when it came until it is answered.
struct Demand {
  Demand(const Hints& hints, Patience patience)
      : urgency{hints.priority, hints.prefetch, hints.deadline.transform([](Duration left) {
                  return std::chrono::steady_clock::now() + left;
                })},
        private_bytes(hints.private_bytes),
        patience(std::move(patience)) {}

  bool MayWaitForRoom() const { return urgency.deadline > std::chrono::steady_clock::now(); }

  Urgency urgency;
  uint64_t private_bytes;
  Patience patience;
  std::shared_ptr<Pledge> pledge;    // Once the private bytes are set aside.
  std::shared_ptr<const Stamp> bid;  // Other nodes wait for this call's load. See Bids.
};

}  // namespace resident::server

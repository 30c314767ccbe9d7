// Chooses which idle replicas make way for a request. The caller evicts them.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/base/clock.h"
#include "server/model/reader.h"

namespace resident::server {

// A replica that nothing refers to or pins. Of two candidates, the lesser is evicted first.
struct EvictionCandidate {
  auto operator<=>(const EvictionCandidate&) const = default;

  int32_t priority;
  Time last_used;
  std::string replica_id;
};

// Memory that is freed when all the replicas that use it have been evicted.
struct PartUse {
  const void* part;
  uint64_t bytes;
  size_t users;
};
using PartsOfCandidate = std::function<std::vector<PartUse>(const EvictionCandidate&)>;

// The candidates on one device, by the tenant that owns them.
using EvictionCandidates = std::map<std::string, std::set<EvictionCandidate>>;

struct EvictionGoal {
  std::string tenant;
  uint64_t bytes;
  int32_t max_priority = INT32_MAX;  // The tenant's replicas of a higher priority stay.
  bool may_evict_other_tenants = false;
  Requester requester;
};

// Returns the ids of victims that free `goal.bytes`, or none if all that may go are not enough. A
// replica is not chosen if replicas that stay use all of its memory.
// The tenant's own go first: the lowest priority, and of equals the least recently used. Priorities
// do not compare across tenants, so of other tenants' next candidates the least recently used goes.
std::vector<std::string> ChooseVictims(const EvictionCandidates& candidates,
                                       const EvictionGoal& goal, const PartsOfCandidate& parts_of);

}  // namespace resident::server

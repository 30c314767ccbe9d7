#include "server/replica/eviction_policy.h"

#include <algorithm>
#include <ranges>

namespace resident::server {

std::vector<std::string> ChooseVictims(const EvictionCandidates& candidates,
                                       const EvictionGoal& goal) {
  std::vector<std::string> victims;
  uint64_t bytes = 0;
  const auto take = [&](const EvictionCandidate& candidate) {
    victims.push_back(candidate.replica_id);
    bytes += candidate.bytes;
  };

  using Remaining = std::ranges::subrange<std::set<EvictionCandidate>::const_iterator>;
  std::vector<Remaining> others;
  for (const auto& [owner, idle] : candidates) {
    if (owner != goal.tenant) {
      if (goal.may_evict_other_tenants && !idle.empty()) others.emplace_back(idle);
      continue;
    }
    for (const EvictionCandidate& candidate : idle) {
      if (bytes >= goal.bytes || candidate.priority > goal.max_priority) break;
      take(candidate);
    }
  }
  while (bytes < goal.bytes && !others.empty()) {
    const auto oldest = std::ranges::min_element(
        others, {}, [](const Remaining& remaining) { return remaining.front().last_used; });
    take(oldest->front());
    if (oldest->advance(1).empty()) others.erase(oldest);
  }
  if (bytes < goal.bytes) victims.clear();
  return victims;
}

}  // namespace resident::server

#include "server/replica/eviction_policy.h"

#include <algorithm>
#include <ranges>

namespace resident::server {

std::vector<std::string> ChooseVictims(const EvictionCandidates& candidates,
                                       const EvictionGoal& goal, const PartsOfCandidate& parts_of) {
  std::vector<const EvictionCandidate*> taken;
  std::map<const void*, size_t> users_taken;
  uint64_t bytes = 0;
  const auto take = [&](const EvictionCandidate& candidate) {
    taken.push_back(&candidate);
    for (const PartUse& use : parts_of(candidate)) {
      if (++users_taken[use.part] == use.users) bytes += use.bytes;
    }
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
  if (bytes < goal.bytes) return {};

  std::vector<std::string> victims;
  const auto is_freed = [&](const PartUse& use) { return users_taken[use.part] == use.users; };
  for (const EvictionCandidate* candidate : taken) {
    if (std::ranges::any_of(parts_of(*candidate), is_freed))
      victims.push_back(candidate->replica_id);
  }
  return victims;
}

}  // namespace resident::server

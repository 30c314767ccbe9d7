#include "server/catalog/shelf.h"

#include <algorithm>
#include <ranges>

namespace resident::server {

std::shared_ptr<Replica> Shelf::Find(const Placement& placement) const {
  const auto found = std::ranges::find_if(replicas, [&](const std::shared_ptr<Replica>& replica) {
    return replica->placement == placement && !replica->damaged;
  });
  return found == replicas.end() ? nullptr : *found;
}

bool Shelf::IsPreloaded(const Replica& replica) const {
  return std::ranges::any_of(claims, [&](const Keeping& claim) {
    return std::ranges::contains(claim.preloaded, replica.placement);
  });
}

bool Shelf::IsPinned(const Replica& replica) const {
  return IsPreloaded(replica) || std::ranges::any_of(claims, [&](const Keeping& claim) {
           return claim.pinned && claim.cache_bytes == replica.placement.cache_bytes;
         });
}

std::vector<std::shared_ptr<Replica>> VictimsFor(const Shortfall& shortfall,
                                                 const Shelves& shelves) {
  std::multimap<std::pair<int32_t, Time>, std::shared_ptr<Replica>> idle;
  for (const Shelf& shelf : shelves | std::views::values) {
    int32_t priority = INT32_MIN;
    for (const Keeping& claim : shelf.claims) priority = std::max(priority, claim.priority);
    for (const std::shared_ptr<Replica>& replica : shelf.replicas) {
      if (replica->placement.device != shortfall.device || priority > shortfall.ceiling) continue;
      if (replica->owner != shortfall.owner) continue;
      if (replica->loading || !replica->leases.empty() || shelf.IsPinned(*replica)) continue;
      idle.emplace(std::pair(priority, replica->last_used), replica);
    }
  }
  std::vector<std::shared_ptr<Replica>> victims;
  uint64_t bytes = 0;
  for (const std::shared_ptr<Replica>& replica : idle | std::views::values) {
    if (bytes >= shortfall.bytes) break;
    bytes += TotalSize(replica->memory->segments());
    victims.push_back(replica);
  }
  if (bytes < shortfall.bytes) victims.clear();
  return victims;
}

}  // namespace resident::server

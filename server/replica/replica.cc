#include "server/replica/replica.h"

#include <algorithm>

namespace resident::server {

bool ReplicaView::Fits(const WantedArrangement& wanted) const {
  if (!wanted) return true;
  return composition ? composition->arrangement == *wanted
                     : !spec.arrangement || spec.arrangement == wanted;
}

bool Replica::IsUnattendedLoad() const {
  return state == ReplicaState::kLoading &&
         std::ranges::none_of(references, [](const Reference& reference) {
           return reference.holder || (reference.waiter && !reference.waiter->stop_requested());
         });
}

bool Replica::HasHolder() const {
  return std::ranges::any_of(references,
                             [](const Reference& each) { return each.holder.has_value(); });
}

bool IsDirectCopy(const Placement& from, const Placement& to) {
  const Placement& other = from.device->is_host_cache() ? to : from;
  return from.device->is_host_cache() != to.device->is_host_cache() && !other.device->is_host() &&
         !other.is_spilled() && !other.is_cache();
}

Status CheckEvictable(const Replica& replica, const std::string& name, bool force) {
  const auto refuse = [&](const auto&... why) {
    return Fail(kReplicaInUse, "cannot evict ", Quote(name), " from ",
                replica.spec.placement.device->id().text, ": ", why...);
  };
  if (replica.IsUnattendedLoad()) return {};
  if (replica.state == ReplicaState::kLoading) {
    return refuse("it is loading. Try again when that is done.");
  }
  const auto readers = std::ranges::count_if(
      replica.references, [](const auto& reference) { return reference.holder.has_value(); });
  for (const auto& [holder, waiter] : replica.references) {
    if (!holder || holder->lapsed) continue;
    const auto& [pid, program, command, pod] = holder->reader;
    return refuse(
        "it has ", Count(readers, "reader"),
        pid ? Cat(", such as ", Quote(program), " (pid ", pid, ")") : "",
        holder->expires ? ". Release that lease, or wait until it expires." : ". Stop them first.");
  }
  if (std::ssize(replica.references) > readers) return refuse("a call is using it. Try again.");
  if (readers == 0 || force) return {};
  return refuse("a cuda-ipc reader let its lease lapse, and may still have it mapped. ",
                "If that reader is gone, force the eviction.");
}

std::shared_ptr<Replica> ReplicaSet::Find(const Placement& placement,
                                          const WantedArrangement& wanted) const {
  std::shared_ptr<Replica> first;
  for (const std::shared_ptr<Replica>& replica : replicas) {
    if (replica->spec.placement != placement || replica->is_retired || !replica->Fits(wanted))
      continue;
    const bool is_resident = replica->state == ReplicaState::kResident;
    if (is_resident && replica->is_canonical()) return replica;
    if (!first && (is_resident || replica->state == ReplicaState::kLoading)) first = replica;
  }
  return first;
}

bool ReplicaSet::IsPreloaded(const Placement& placement) const {
  return std::ranges::any_of(policies, [&](const RetentionPolicy& policy) {
    return std::ranges::contains(policy.preloaded, placement);
  });
}

bool ReplicaSet::IsPinnedOrPreloaded(const Placement& placement) const {
  if (placement.device->is_host_cache()) return false;
  return IsPreloaded(placement) ||
         std::ranges::any_of(policies, [&](const RetentionPolicy& policy) {
           return policy.pinned &&
                  (placement.is_spilled() || policy.cache_bytes == placement.cache_bytes);
         });
}

int32_t ReplicaSet::priority() const {
  int32_t highest = INT32_MIN;
  for (const RetentionPolicy& policy : policies) highest = std::max(highest, policy.priority);
  return highest;
}

}  // namespace resident::server

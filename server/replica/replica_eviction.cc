// The part of ReplicaTable that decides when a replica goes, and takes it out of the table.
#include <algorithm>
#include <ranges>

#include "server/replica/replica_table.h"

namespace resident::server {

void ReplicaTable::MarkDamaged(const ReplicaRef& reference, const std::set<std::string>& part_ids) {
  Cleanup cleanup(*this);
  const MutexLock lock(mutex_);
  std::set<Replica*> damaged = {&reference.replica()};
  for (const std::string& id : part_ids) {
    const PartIndex::Entry* entry = parts_.Find(id);
    if (entry) damaged.insert(entry->users.begin(), entry->users.end());
  }
  std::set<ContentPtr> contents;
  for (Replica* replica : damaged) {
    replica->has_damaged_part = replica->composition && replica->composition->borrowed_count > 0;
    if (replica->state != ReplicaState::kResident) continue;
    replica->state = ReplicaState::kDamaged;
    contents.insert(replica->spec.content);
  }
  for (const ContentPtr& content : contents) {
    ApplyRetention(*content, cleanup);
    cleanup.Drop(content);
  }
}

Result<ReplicaTable::Evicted> ReplicaTable::Evict(const Version& version, const Device* device,
                                                  HandleKind kind, bool force) {
  Cleanup cleanup(*this);
  const MutexLock lock(mutex_);
  const ReplicaSet& set = SetOf(*version.content);
  std::vector<ReplicaPtr> victims;
  for (const ReplicaPtr& replica : set.replicas) {
    const Placement& placement = replica->spec.placement;
    if (device && !std::ranges::contains(placement.devices(), device)) continue;
    if (kind != HandleKind::kUnspecified && placement.kind != kind) continue;

    // The copy that a suspended reader holds is skipped, so that the GPU's can still be evicted.
    if (!device && placement.device->is_host_cache() && replica->HasHolder()) continue;
    if (set.IsPreloaded(placement)) {
      return Fail(kDatasetDeclared, "cannot evict ", Quote(version.name), ": the server's ",
                  "configuration file preloads its data, or a Dataset object does. Change that "
                  "declaration.");
    }
    RETURN_IF_ERROR(CheckEvictable(*replica, version.name, force));
    victims.push_back(replica);
  }

  Evicted evicted;
  for (const ReplicaPtr& victim : victims) {
    for (const auto& [holder, waiter] : victim->references) {
      if (holder) evicted.lapsed_leases.push_back(holder->lease);
    }
    evicted.bytes += BeginEviction(victim, ReplicaEvent::Kind::kEvicted, cleanup);
  }
  ChoosePendingVictims(cleanup);  // Idle replicas may now be the only users of a part.
  return evicted;
}

bool ReplicaTable::EvictIfUnused(const Content& content, const Placement& placement) {
  Cleanup cleanup(*this);
  const MutexLock lock(mutex_);
  const ReplicaPtr replica = SetOf(content).Find(placement);
  if (!replica || !replica->references.empty()) return false;
  BeginEviction(replica, ReplicaEvent::Kind::kReclaimed, cleanup);
  return true;
}

bool ReplicaTable::CancelUnattendedLoads(const std::string& owner,
                                         const std::optional<std::string>& name,
                                         const Device* device) {
  Cleanup cleanup(*this);
  const MutexLock lock(mutex_);
  bool found = false;
  for (const Replica* replica : std::set(owners_[owner].loading)) {
    if ((name && replica->spec.name != name) || !replica->IsUnattendedLoad()) continue;
    if (device && replica->spec.placement.device != device) continue;
    BeginEviction(by_id_.at(replica->id), ReplicaEvent::Kind::kAbandoned, cleanup);
    found = true;
  }
  return found;
}

uint64_t ReplicaTable::EvictIdle(const std::string& owner, const Device& device) {
  Cleanup cleanup(*this);
  const MutexLock lock(mutex_);
  uint64_t bytes = 0;
  for (const EvictionCandidate& idle : std::set(candidates_[&device][owner])) {
    bytes += BeginEviction(by_id_.at(idle.replica_id), ReplicaEvent::Kind::kEvicted, cleanup);
  }
  return bytes;
}

ReplicaTable::EvictionRequest ReplicaTable::RequestEviction(const Device& device,
                                                            const EvictionGoal& goal) {
  Cleanup cleanup(*this);
  const MutexLock lock(mutex_);
  const auto position = pending_evictions_.insert(pending_evictions_.end(), {&device, goal});
  ChoosePendingVictims(cleanup);
  return {position, [this](auto ended) {
            std::list<PendingEviction> removed;  // Its victims are freed after the lock has gone.
            const MutexLock ending(mutex_);
            removed.splice(removed.end(), pending_evictions_, ended);
          }};
}

std::vector<ReplicaTable::Victim> ReplicaTable::TakeVictims(const EvictionRequest& request) {
  const MutexLock lock(mutex_);
  return std::exchange(request.get()->victims, {});
}

std::optional<std::string> ReplicaTable::EvictOldestAutomatic(const std::string& owner) {
  Cleanup cleanup(*this);
  const MutexLock lock(mutex_);
  for (const std::string& id : std::views::values(owners_[owner].idle)) {
    const ReplicaPtr replica = by_id_.at(id);
    const Content& content = *replica->spec.content;
    if (!std::ranges::all_of(SetOf(content).policies, &RetentionPolicy::is_automatic)) continue;
    BeginEviction(replica, ReplicaEvent::Kind::kReclaimed, cleanup);
    return content.id();
  }
  return std::nullopt;
}

void ReplicaTable::FreeIdle() {
  Cleanup cleanup(*this);
  const MutexLock lock(mutex_);
  for (const OwnerIndex& index : std::views::values(owners_)) {
    while (!index.idle.empty() && index.idle.begin()->first + idle_timeout_ <= clock_()) {
      const ReplicaPtr replica = by_id_.at(index.idle.begin()->second);
      const ReplicaSet& set = SetOf(*replica->spec.content);

      // The host cache's copy does not time out while another replica of the content has a reader.
      if (replica->spec.placement.device->is_host_cache() && idle_timeout_ > Duration() &&
          std::ranges::any_of(set.replicas, &Replica::HasHolder)) {
        RemoveFromIdle(*replica);
        replica->last_used = clock_();
        AddToIdle(*replica, set.priority());
      } else {
        BeginEviction(replica, ReplicaEvent::Kind::kIdle, cleanup);
      }
    }
    if (!index.idle.empty()) alarm_.WakeBy(index.idle.begin()->first + idle_timeout_);
  }
}

// Frees the content's unreferenced replicas that nothing keeps, and lists the idle ones.
void ReplicaTable::ApplyRetention(const Content& content, Cleanup& cleanup) {
  const auto entry = sets_.find(&content);
  if (entry->second.replicas.empty() && entry->second.policies.empty()) sets_.erase(entry);

  // BeginEviction changes the set, and may erase it.
  for (const ReplicaPtr& replica : std::vector(SetOf(content).replicas)) {
    if (!replica->references.empty()) continue;
    RemoveFromIdle(*replica);
    const ReplicaSet& set = SetOf(content);
    if (const std::optional<ReplicaEvent::Kind> cause = CauseToFree(set, *replica)) {
      BeginEviction(replica, *cause, cleanup);
    } else if (!set.IsPinnedOrPreloaded(replica->spec.placement)) {
      AddToIdle(*replica, set.priority());
    }
  }
}

// Why a replica without references must be freed now, or nothing if it may stay.
std::optional<ReplicaEvent::Kind> ReplicaTable::CauseToFree(const ReplicaSet& set,
                                                            const Replica& replica) const {
  using enum ReplicaEvent::Kind;
  if (replica.state == ReplicaState::kLoading) return kAbandoned;
  if (replica.state == ReplicaState::kFailed) return kFailed;
  if (replica.state == ReplicaState::kDamaged) return kDamaged;
  if (set.Find(replica.spec.placement).get() != &replica) return kDuplicate;
  if (set.policies.empty()) return kUnnamed;
  if (set.IsPinnedOrPreloaded(replica.spec.placement)) return std::nullopt;
  return replica.last_used + idle_timeout_ <= clock_() ? std::optional(kIdle) : std::nullopt;
}

// The owner's idle replica that is evicted first, on any device, or null.
const EvictionCandidate* ReplicaTable::FirstCandidateOf(const std::string& owner) {
  const EvictionCandidate* first = nullptr;
  for (EvictionCandidates& on_device : std::views::values(candidates_)) {
    const std::set<EvictionCandidate>& idle = on_device[owner];
    if (!idle.empty() && (!first || *idle.begin() < *first)) first = &*idle.begin();
  }
  return first;
}

void ReplicaTable::AddToIdle(Replica& replica, int32_t priority) {
  replica.candidate.emplace(priority, replica.last_used, replica.id);
  for (const Device* device : replica.spec.placement.devices()) {
    candidates_[device][replica.spec.owner].insert(*replica.candidate);
  }
  owners_.at(replica.spec.owner).idle.emplace(replica.last_used, replica.id);
  alarm_.WakeBy(replica.last_used + idle_timeout_);
}

void ReplicaTable::RemoveFromIdle(Replica& replica) {
  if (!replica.candidate) return;
  for (const Device* device : replica.spec.placement.devices()) {
    candidates_[device][replica.spec.owner].erase(*replica.candidate);
  }
  owners_.at(replica.spec.owner).idle.erase({replica.candidate->last_used, replica.id});
  replica.candidate.reset();
}

// Moves a replica to the state kEvicting, and frees it unless something still refers to it. Returns
// the size of the parts that go with it. It takes its own pointer, since it erases the table's.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
uint64_t ReplicaTable::BeginEviction(ReplicaPtr replica, ReplicaEvent::Kind cause,
                                     Cleanup& cleanup) {
  const bool is_loading = replica->state == ReplicaState::kLoading;
  if (is_loading) cleanup.CancelLoad(*replica);
  replica->eviction_cause = is_loading ? ReplicaEvent::Kind::kAbandoned : cause;
  replica->state = ReplicaState::kEvicting;
  replica->changed.NotifyAll();

  RemoveFromIdle(*replica);
  RemoveFromSet(*replica);
  OwnerIndex& index = owners_.at(replica->spec.owner);
  index.loading.erase(replica.get());
  --index.replica_count;
  by_id_.erase(replica->id);
  if (by_id_.empty()) alarm_.WakeBy(emptied_ = clock_());

  // Nothing else need be evicted for these bytes, unless a load that may hang is still using them.
  uint64_t bytes = 0;
  for (const Part& part : replica->used_parts) {
    if (!parts_.RemoveUser(part, *replica) || is_loading) continue;
    part.buffer->BeginFreeing();
    bytes += part.buffer->footprint();
  }
  for (auto& [device, goal, victims] : pending_evictions_) {
    if (goal.tenant != replica->spec.owner && !goal.may_evict_other_tenants) continue;
    goal.bytes -= std::min(goal.bytes, replica->spec.placement.BytesOn(device, bytes));
  }
  if (replica->references.empty()) cleanup.Free(replica);
  return bytes;
}

void ReplicaTable::ChoosePendingVictims(Cleanup& cleanup) {
  for (auto& [device, goal, victims] : pending_evictions_) {
    const auto parts_of = [&](const EvictionCandidate& candidate) REQUIRES(mutex_) {
      return PartUsesOf(*by_id_.at(candidate.replica_id), device);
    };
    for (const std::string& id : ChooseVictims(candidates_[device], goal, parts_of)) {
      const ReplicaPtr replica = by_id_.at(id);
      ReplicaRef victim = NewRef(replica);
      replica->displaced_by = goal.requester;
      const uint64_t bytes = BeginEviction(replica, ReplicaEvent::Kind::kReclaimed, cleanup);
      victims.push_back({std::move(victim), replica->spec.placement.BytesOn(device, bytes)});
    }
  }
}

}  // namespace resident::server

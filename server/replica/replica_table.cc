// ReplicaTable's references, lookups, loads and reports. replica_eviction.cc and
// replica_sharing.cc have the rest.
#include "server/replica/replica_table.h"

#include <algorithm>
#include <ranges>

#include "common/id.h"

namespace resident::server {

ReplicaView ReplicaRef::View() const {
  const MutexLock lock(entry_.get().table->mutex_);
  return static_cast<const ReplicaView&>(replica());
}

ReplicaRef ReplicaRef::Share() const {
  ReplicaTable& table = *entry_.get().table;
  const MutexLock lock(table.mutex_);
  return table.NewRef(entry_.get().replica);
}

void ReplicaRef::SetHolder(Holder holder) const {
  const MutexLock lock(entry_.get().table->mutex_);
  *entry_.get().position = {.holder = std::move(holder)};
}

ReplicaTable::Cleanup::~Cleanup() {
  for (const CancellationSource& load : loads_) load.Cancel();
  freed_.clear();
  dropped_.clear();
  for (const ReplicaEvent& event : events_) table_.listener_(event);
}

void ReplicaTable::Cleanup::Emit(const Replica& replica, ReplicaEvent::Kind kind) {
  const ReplicaSpec& spec = replica.spec;
  events_.push_back({kind, spec.owner, spec.name, spec.content->id(), spec.placement.device->id(),
                     spec.size, table_.clock_() - replica.begun, spec.loaded_for,
                     replica.displaced_by, replica.failure ? replica.failure->message : ""});
}

void ReplicaTable::Cleanup::Free(const ReplicaPtr& replica) {
  // A writer that left before it allocated anything is not worth an event.
  if (replica->memory || replica->failure) Emit(*replica, replica->eviction_cause);
  freed_.push_back({.spec = replica->spec,
                    .memory = std::move(replica->memory),
                    .composition = std::move(replica->composition),
                    .cache_filler = std::move(replica->cache_filler)});
  for (Part& part : std::exchange(replica->used_parts, {})) Drop(std::move(part.buffer));
  Drop(std::move(replica->listing));
}

ReplicaTable::ReplicaTable(Clock clock, Duration idle_timeout, Alarm& alarm,
                           ReplicaListener listener)
    : clock_(std::move(clock)),
      idle_timeout_(idle_timeout),
      alarm_(alarm),
      listener_(std::move(listener)),
      emptied_(clock_()) {}

RetentionRef ReplicaTable::Retain(ContentPtr content, RetentionPolicy policy) {
  Cleanup cleanup(*this);
  const MutexLock lock(mutex_);
  std::list<RetentionPolicy>& policies = sets_[content.get()].policies;
  const auto position = policies.insert(policies.end(), std::move(policy));
  ApplyRetention(*content, cleanup);
  return {std::move(content), [this, position](const ContentPtr& retained) {
            Cleanup later(*this);
            const MutexLock ending(mutex_);
            sets_.at(retained.get()).policies.erase(position);
            ApplyRetention(*retained, later);
            ChoosePendingVictims(later);
          }};
}

ReplicaRef ReplicaTable::FindResident(const Content& content, const Placement& placement,
                                      const WantedArrangement& wanted) {
  const MutexLock lock(mutex_);
  const ReplicaPtr replica = SetOf(content).Find(placement, wanted);
  return replica && replica->state == ReplicaState::kResident ? NewRef(replica) : ReplicaRef();
}

ReplicaRef ReplicaTable::FindSource(const Content& content, const Placement& target,
                                    const WantedArrangement& wanted) {
  const MutexLock lock(mutex_);
  const auto rank = [&](const Replica& replica) {
    return std::pair(replica.Fits(wanted), replica.spec.placement.device->is_host_cache());
  };
  ReplicaPtr best;
  for (const ReplicaPtr& replica : SetOf(content).replicas) {
    const Placement& source = replica->spec.placement;
    if (replica->state != ReplicaState::kResident || source.is_cache()) continue;
    if (source.device == target.device && source != target) continue;
    if (target.device->is_host_cache() && !(IsDirectCopy(source, target) && replica->Fits(wanted)))
      continue;
    if (!best || rank(*replica) > rank(*best)) best = replica;
  }
  return best ? NewRef(best) : ReplicaRef();
}

ReplicaRef ReplicaTable::FindById(const std::string& id) {
  const MutexLock lock(mutex_);
  const auto found = by_id_.find(id);
  if (found == by_id_.end()) return {};
  const ReplicaState state = found->second->state;
  if (state != ReplicaState::kResident && state != ReplicaState::kDamaged) return {};
  return NewRef(found->second);
}

std::shared_ptr<const DeviceBuffer> ReplicaTable::PeekMemory(const Content& content) const {
  const MutexLock lock(mutex_);
  for (const ReplicaPtr& replica : SetOf(content).replicas) {
    if (replica->state == ReplicaState::kResident && !replica->spec.placement.is_cache()) {
      return replica->memory;
    }
  }
  return nullptr;
}

std::optional<ReplicaView> ReplicaTable::Peek(const std::string& id) const {
  const MutexLock lock(mutex_);
  const auto found = by_id_.find(id);
  if (found == by_id_.end() || found->second->state != ReplicaState::kResident) return {};
  return static_cast<const ReplicaView&>(*found->second);
}

bool ReplicaTable::Has(const Content& content, const Placement& placement) const {
  const MutexLock lock(mutex_);
  return SetOf(content).Find(placement) != nullptr;
}

bool ReplicaTable::IsInUse(const Content& content) const {
  const MutexLock lock(mutex_);
  const ReplicaSet& set = SetOf(content);
  return !set.replicas.empty() || std::ranges::any_of(set.policies, &RetentionPolicy::is_request);
}

Result<ReplicaTable::Joined> ReplicaTable::JoinOrBegin(const ReplicaSpec& spec, const Tenant& owner,
                                                       const RequestContext& context,
                                                       const CancellationSource& cancellation) {
  Cleanup cleanup(*this);
  const MutexLock lock(mutex_);
  if (const ReplicaPtr replica = SetOf(*spec.content).Find(spec.placement, spec.arrangement)) {
    replica->load->RaiseUrgency(context.urgency);
    return Joined{NewRef(replica, context.cancellation), /*is_new=*/false};
  }
  ASSIGN_OR_RETURN(const ReplicaPtr replica,
                   Insert(RandomToken(), spec, owner, context.urgency, cleanup));
  replica->load = std::make_shared<LoadState>(context.urgency);
  replica->load_cancellation = cancellation;
  OwnerIndex& index = owners_[spec.owner];
  index.loading.insert(replica.get());
  ++index.load_count;
  return Joined{NewRef(replica, context.cancellation), /*is_new=*/true};
}

void ReplicaTable::SetShortage(const ReplicaRef& loading, std::optional<Error> shortage) {
  const MutexLock lock(mutex_);
  const bool begins = shortage && !loading.replica().shortage;
  loading.replica().shortage = std::move(shortage);
  if (begins) loading.replica().changed.NotifyAll();
}

bool ReplicaTable::SetMemory(const ReplicaRef& loading, Composition composition,
                             std::shared_ptr<CacheFiller> cache_filler) {
  auto shared = std::make_shared<const Composition>(std::move(composition));
  BufferPtr memory = shared->Join();
  Cleanup cleanup(*this);
  const MutexLock lock(mutex_);
  Replica& replica = loading.replica();
  if (replica.memory && replica.load->early.is_watched()) return false;
  UseParts(replica, shared->parts, cleanup);
  replica.memory.swap(memory);
  replica.composition.swap(shared);
  replica.cache_filler.swap(cache_filler);
  replica.changed.NotifyAll();
  return true;
}

void ReplicaTable::SetContent(const ReplicaRef& loading, ContentPtr content) {
  const MutexLock lock(mutex_);
  Replica& replica = loading.replica();
  if (replica.state != ReplicaState::kLoading) return;
  RemoveFromSet(replica);
  sets_[content.get()].replicas.push_back(loading.entry_.get().replica);
  replica.spec.size = content->layout().size;
  replica.spec.content.swap(content);
}

void ReplicaTable::FinishLoad(const ReplicaRef& loading, const Status& outcome) {
  Cleanup cleanup(*this);
  const MutexLock lock(mutex_);
  Replica& replica = loading.replica();
  if (!outcome) replica.failure = outcome.error();
  replica.load->early.End(outcome);
  if (replica.state == ReplicaState::kEvicting) return;

  replica.state = outcome ? ReplicaState::kResident : ReplicaState::kFailed;
  if (outcome && replica.has_damaged_part) replica.state = ReplicaState::kDamaged;
  owners_.at(replica.spec.owner).loading.erase(&replica);
  replica.changed.NotifyAll();
  if (!outcome) return;
  cleanup.Emit(replica, ReplicaEvent::Kind::kLoaded);
  ApplyRetention(*replica.spec.content, cleanup);  // A rearranged replica may be a duplicate now.
}

Status ReplicaTable::AwaitLoad(const ReplicaRef& reference, const RequestContext& context,
                               bool early) {
  const MutexLock lock(mutex_);
  Replica& replica = reference.replica();
  if (early && replica.state == ReplicaState::kLoading) replica.load->early.Watch();
  while (replica.state == ReplicaState::kLoading && !(early && replica.memory)) {
    RETURN_IF_ERROR(CheckNotCancelled(context.cancellation));
    const Time deadline = context.urgency.deadline.value_or(Time::min());
    const bool may_wait = Now() < deadline;
    if (replica.shortage && !may_wait) return Failure(*replica.shortage);
    replica.changed.Wait(mutex_, context.cancellation, may_wait ? deadline : Time::max());
  }
  return {};
}

Result<ReplicaRef> ReplicaTable::Adopt(const std::string& id, const ReplicaSpec& spec,
                                       const Tenant& owner, Composition composition, bool damaged) {
  Cleanup cleanup(*this);
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const ReplicaPtr replica, Insert(id, spec, owner, {}, cleanup));
  replica->state = damaged ? ReplicaState::kDamaged : ReplicaState::kResident;
  for (Part& part : composition.parts) {
    const PartIndex::Entry* known = parts_.Find(part.id);
    if (known) cleanup.Drop(std::exchange(part.buffer, known->part.buffer));
  }
  UseParts(*replica, composition.parts, cleanup);
  replica->memory = composition.Join();
  replica->composition = std::make_shared<const Composition>(std::move(composition));
  replica->load = std::make_shared<LoadState>();
  replica->load->early.End({});
  cleanup.Emit(*replica, ReplicaEvent::Kind::kAdopted);
  return NewRef(replica);
}

std::vector<ReplicaReport> ReplicaTable::Report(const Content& content,
                                                const std::string& viewer) const {
  const MutexLock lock(mutex_);
  std::vector<ReplicaReport> reports;
  for (const ReplicaPtr& replica : SetOf(content).replicas) {
    AppendReport(*replica, SetOf(content), parts_, viewer, clock_(), reports);
  }
  return reports;
}

std::vector<ReplicaReport> ReplicaTable::ReportAll(const std::string& viewer) const {
  const MutexLock lock(mutex_);
  std::vector<ReplicaReport> reports;
  for (const ReplicaPtr& replica : std::views::values(by_id_)) {
    if (!viewer.empty() && replica->spec.owner != viewer) continue;
    AppendReport(*replica, SetOf(*replica->spec.content), parts_, viewer, clock_(), reports);
  }
  return reports;
}

size_t ReplicaTable::lease_count(const std::string& viewer) const {
  const MutexLock lock(mutex_);
  size_t count = 0;
  for (const ReplicaPtr& replica : std::views::values(by_id_)) {
    for (const auto& [holder, waiter] : replica->references) {
      count += holder && (viewer.empty() || holder->lease.tenant == viewer);
    }
  }
  return count;
}

uint64_t ReplicaTable::load_count(const std::string& viewer) const {
  const MutexLock lock(mutex_);
  uint64_t count = 0;
  for (const auto& [owner, index] : owners_) {
    if (viewer.empty() || owner == viewer) count += index.load_count;
  }
  return count;
}

std::optional<Time> ReplicaTable::empty_since() const {
  const MutexLock lock(mutex_);
  return by_id_.empty() ? std::optional(emptied_) : std::nullopt;
}

const ReplicaSet& ReplicaTable::SetOf(const Content& content) const {
  static const ReplicaSet kEmpty;
  const auto found = sets_.find(&content);
  return found == sets_.end() ? kEmpty : found->second;
}

ReplicaRef ReplicaTable::NewRef(const ReplicaPtr& replica,
                                std::optional<CancellationToken> waiter) {
  RemoveFromIdle(*replica);
  const auto position =
      replica->references.insert(replica->references.end(), {.waiter = std::move(waiter)});
  ReplicaRef reference;
  reference.entry_ = {{this, replica, position}, std::bind_front(&ReplicaTable::Release, this)};
  return reference;
}

void ReplicaTable::Release(const ReplicaRef::Entry& entry) {
  Cleanup cleanup(*this);
  const MutexLock lock(mutex_);
  Replica& replica = *entry.replica;
  const std::optional<Holder>& holder = entry.position->holder;
  const bool ends_a_promise = holder && holder->has_promise;
  replica.references.erase(entry.position);
  if (!replica.references.empty()) return;
  if (replica.state == ReplicaState::kEvicting) return cleanup.Free(entry.replica);

  replica.last_used = clock_();
  for (const ReplicaPtr& other : SetOf(*replica.spec.content).replicas) {
    if (other->spec.placement.device->is_host_cache()) other->last_used = replica.last_used;
  }
  ApplyRetention(*replica.spec.content, cleanup);

  // The end of the promise wakes the waiting requests, and its bytes may be enough for them.
  if (!ends_a_promise) ChoosePendingVictims(cleanup);
}

// The limit is there because each replica takes at least one of the server's descriptors.
Result<ReplicaTable::ReplicaPtr> ReplicaTable::Insert(std::string id, const ReplicaSpec& spec,
                                                      const Tenant& owner, const Urgency& urgency,
                                                      Cleanup& cleanup) {
  OwnerIndex& index = owners_[spec.owner];
  if (index.replica_count >= owner.max_replicas) {
    const EvictionCandidate* victim = FirstCandidateOf(spec.owner);
    if (!victim || (urgency.prefetch && victim->priority > urgency.priority)) {
      return Fail(
          kTooManyRequests, "the limit of ", Count(owner.max_replicas, "replica"),
          " (max_replicas) is reached, and none can be evicted. Release or evict some datasets.");
    }
    BeginEviction(by_id_.at(victim->replica_id), ReplicaEvent::Kind::kReclaimed, cleanup);
  }
  auto replica = std::make_shared<Replica>();
  replica->id = std::move(id);
  replica->spec = spec;
  replica->begun = clock_();
  by_id_.emplace(replica->id, replica);
  sets_[spec.content.get()].replicas.push_back(replica);
  ++index.replica_count;
  return replica;
}

void ReplicaTable::RemoveFromSet(const Replica& replica) {
  const auto set = sets_.find(replica.spec.content.get());
  std::erase_if(set->second.replicas, [&](const auto& other) { return other.get() == &replica; });
  if (set->second.replicas.empty() && set->second.policies.empty()) sets_.erase(set);
}

}  // namespace resident::server

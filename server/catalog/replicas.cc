#include "server/catalog/replicas.h"

#include <algorithm>
#include <ranges>

namespace resident::server {

namespace {

using enum ReplicaEvent::Kind;

// Others are waiting for the outcome, so there must be one.
Result<std::shared_ptr<Allotment>> RunLoad(const Replicas::LoadFunction& load, LoadState& errand) {
  try {
    return load(errand);
  } catch (const std::exception& error) {
    return Fail(kSystemFailed, "the load failed in the server: ", error.what());
  }
}

}  // namespace

Replicas::Replicas(Clock clock, Duration idle_timeout, ReplicaListener listener)
    : clock_(std::move(clock)),
      idle_timeout_(idle_timeout),
      listener_(std::move(listener)),
      emptied_(clock_()) {}

void Replicas::Enroll(const Tenant& tenant) {
  const std::scoped_lock lock(mutex_);
  tallies_[tenant.name].tenant = tenant;
}

Replicas::Claim Replicas::NewClaim(std::shared_ptr<Content> content, const Keeping& keeping) {
  Lock lock(*this);
  shelves_[content.get()].claims.push_back(keeping);
  Review(lock, *content);
  return {std::move(content), [this, keeping](const auto& claimed) {
            Lock ending(*this);
            std::vector<Keeping>& claims = shelves_.at(claimed.get()).claims;
            claims.erase(std::ranges::find(claims, keeping));
            Review(ending, *claimed);
          }};
}

Status Replicas::Load(const Order& order) {
  Lock lock(*this);
  ASSIGN_OR_RETURN(const std::shared_ptr<Replica> replica, MakeResident(lock, order));
  replica->last_used = clock_();
  Review(lock, *order.content);
  return {};
}

void Replicas::Expose(const Content& content, const Placement& placement,
                      const std::shared_ptr<const Allotment>& memory) {
  const std::scoped_lock lock(mutex_);
  for (const auto& replica : shelves_.at(&content).replicas) {
    if (replica->placement == placement && replica->loading) replica->filling = memory;
  }
  load_ended_.notify_all();
}

std::shared_ptr<const Allotment> Replicas::Peek(const Content& content,
                                                uint64_t cache_bytes) const {
  const std::scoped_lock lock(mutex_);
  const auto shelf = shelves_.find(&content);
  if (shelf == shelves_.end()) return nullptr;
  for (const auto& replica : shelf->second.replicas) {
    if (!replica->loading && !replica->damaged && replica->placement.cache_bytes == cache_bytes) {
      return replica->memory;
    }
  }
  return nullptr;
}

void Replicas::Condemn(const std::string& replica) {
  Lock lock(*this);
  const auto found = by_id_.find(replica);
  if (found == by_id_.end()) return;
  found->second->damaged = true;
  const std::shared_ptr<Content> content = found->second->content;
  Review(lock, *content);
}

Result<uint64_t> Replicas::Evict(const Version& version, const Device* device, HandleKind kind,
                                 bool force) {
  Lock lock(*this);
  const auto shelf = shelves_.find(version.content.get());
  if (shelf == shelves_.end()) return 0;
  std::vector<std::shared_ptr<Replica>> victims;
  uint64_t freed = 0;
  for (const std::shared_ptr<Replica>& replica : shelf->second.replicas) {
    if (device && replica->placement.device != device) continue;
    if (kind != HandleKind::kUnspecified && replica->placement.kind != kind) continue;
    if (shelf->second.IsPreloaded(*replica)) {
      return Fail(kDatasetDeclared, "cannot evict ", Quote(version.name), ": the server's ",
                  "configuration file preloads its data. Make that lazy there, or remove it.");
    }
    RETURN_IF_ERROR(CheckEvictable(*replica, version.name, force));
    victims.push_back(replica);
    freed += TotalSize(replica->memory->segments());
  }
  for (const std::shared_ptr<Replica>& victim : victims) {
    while (!victim->leases.empty()) End(lock, (*victim->leases.begin())->id);
    if (victim->memory) Discard(lock, victim, kEvicted);
  }
  Review(lock, *version.content);
  return freed;
}

Owned<uint64_t> Replicas::Reclaim(const Shortfall& shortfall) {
  Lock lock(*this);
  const auto listed = shortfalls_.insert(shortfalls_.end(), shortfall);
  MakeUpShortfalls(lock);
  return {shortfall.bytes, [this, listed](uint64_t) {
            const std::scoped_lock ending(mutex_);
            shortfalls_.erase(listed);
          }};
}

void Replicas::Expire() {
  Lock lock(*this);
  next_work_ = Time::max();
  if (clock_() < expected_until_) WakeAt(expected_until_);
  while (Lease* lease = leases_.NextToExpire()) {
    if (lease->expiry > clock_()) {
      WakeAt(lease->expiry.value_or(Time::max()));
      break;
    }
    if (lease->replica->placement.kind == HandleKind::kCudaIpc && !lease->draft) {
      lease->lapsed = true;
      leases_.SetExpiry(*lease, std::nullopt);
    } else {
      End(lock, lease->id);
    }
  }
  for (auto shelf = shelves_.begin(); shelf != shelves_.end();) Review(lock, *(shelf++)->first);
}

bool Replicas::AwaitWork(const std::stop_token& stop, Time limit) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const Time wake = std::min({next_work_, limit, clock_() + kNever});
    if (wake <= clock_()) return true;
    rescheduled_.wait_for(lock, stop, wake - clock_(), [&] { return next_work_ < wake; });
  }
  return false;
}

std::vector<ReplicaReport> Replicas::Report(const Content& content,
                                            const std::string& viewer) const {
  const std::scoped_lock lock(mutex_);
  std::vector<ReplicaReport> reports;
  if (const auto shelf = shelves_.find(&content); shelf != shelves_.end()) {
    for (const auto& replica : shelf->second.replicas) {
      reports.push_back(ReportOf(*replica, shelf->second.IsPinned(*replica), viewer));
    }
  }
  return reports;
}

Replicas::Summary Replicas::Summarize(const std::string& viewer) const {
  const auto sees = [&](const std::string& tenant) { return viewer.empty() || viewer == tenant; };
  const std::scoped_lock lock(mutex_);
  Summary summary{};
  for (const auto& [tenant, tally] : tallies_) {
    if (!sees(tenant)) continue;
    summary.lease_count += tally.leases;
    summary.load_count += tally.loads;
  }
  for (const Shelf& shelf : shelves_ | std::views::values) {
    for (const auto& replica : shelf.replicas) {
      if (!sees(replica->owner)) continue;
      summary.replicas.push_back(ReportOf(*replica, shelf.IsPinned(*replica), viewer));
    }
  }
  return summary;
}

std::optional<Time> Replicas::empty_since() const {
  const std::scoped_lock lock(mutex_);
  return by_id_.empty() ? std::optional(emptied_) : std::nullopt;
}

std::shared_ptr<Replica> Replicas::FindReplica(const Content& content,
                                               const Placement& placement) const {
  const auto shelf = shelves_.find(&content);
  return shelf == shelves_.end() ? nullptr : shelf->second.Find(placement);
}

Result<std::shared_ptr<Replica>> Replicas::MakeResident(Lock& lock, const Order& order) {
  // A replica may be discarded between the end of its load and a waiter's turn, hence the loop.
  for (;;) {
    if (order.load) {
      RETURN_IF_ERROR(WaitForReturn(lock, *order.content, order.placement, order.demand.patience));
    }
    std::shared_ptr<Replica> replica = FindReplica(*order.content, order.placement);
    if (!order.load && (!replica || replica->loading)) {
      return Fail(kReplicaAbsent, Quote(order.name), " is not resident there. Acquire loads it.");
    }
    const bool is_own = !replica;
    if (is_own) {
      ASSIGN_OR_RETURN(replica, LoadNew(lock, order));
    }
    RETURN_IF_ERROR(AwaitLoad(lock, *replica, order));
    if (replica->memory && !replica->damaged) return replica;
    // Another name may have another path to the same bytes, and another caller other hints.
    const std::optional<Error>& failure = replica->failure;
    if (failure && (is_own || (replica->name == order.name && !failure->Is(kOutOfMemory) &&
                               !failure->Is(kCancelled)))) {
      return Failure(*failure);
    }
  }
}

Status Replicas::AwaitLoad(Lock& lock, Replica& replica, const Order& order) {
  if (!replica.loading) return {};
  const Demand& demand = order.demand;
  replica.errand.RaiseUrgency(demand.urgency);
  if (order.early) replica.errand.early.Watch();
  std::optional<Error> shortage;
  RETURN_IF_ERROR(WaitUntil(load_ended_, lock.held, demand.patience, [&] {
    if (!replica.loading) return true;
    if (order.early && !replica.memory) replica.memory = replica.filling.lock();
    if (!demand.MayWaitForRoom()) shortage = replica.errand.shortage();
    return shortage || (order.early && replica.memory);
  }));
  return shortage ? Failure(*shortage) : Status();
}

// Unless the order is early, the load has ended on return.
Result<std::shared_ptr<Replica>> Replicas::LoadNew(Lock& lock, const Order& order) {
  RETURN_IF_ERROR(CheckMayShelve(order.owner));
  std::shared_ptr<Replica> replica = Shelve(new Replica{.owner = order.owner,
                                                        .name = order.name,
                                                        .key = order.key,
                                                        .content = order.content,
                                                        .placement = order.placement,
                                                        .errand = LoadState(order.demand.urgency),
                                                        .begun = clock_()});
  ++tallies_.at(order.owner).loads;
  if (!order.early) {
    Fill(lock, replica, order.load);
    return replica;
  }
  const auto load = [arrange = order.early->arrange, load = order.load](LoadState& errand) {
    errand.early.Arrange(arrange());
    return load(errand);
  };
  try {
    order.early->detach([this, replica, load] {
      Lock detached(*this);
      Fill(detached, replica, load);
      Review(detached, *replica->content);
    });
  } catch (const std::system_error& refusal) {
    Conclude(lock, replica, Fail(kSystemFailed, "cannot start a thread: ", refusal.what()));
  }
  return replica;
}

void Replicas::Fill(Lock& lock, const std::shared_ptr<Replica>& replica, const LoadFunction& load) {
  lock.held.unlock();
  Result<std::shared_ptr<Allotment>> memory = RunLoad(load, replica->errand);
  lock.held.lock();
  Conclude(lock, replica, std::move(memory));
}

// One that has failed stays for its early readers.
void Replicas::Conclude(Lock& lock, const std::shared_ptr<Replica>& replica,
                        Result<std::shared_ptr<Allotment>> memory) {
  replica->loading = false;
  replica->last_used = clock_();
  replica->errand.early.End(memory.transform([](const auto&) {}));
  load_ended_.notify_all();
  if (memory) {
    replica->memory = *std::move(memory);
    Tell(lock, *replica, kLoaded);
    return;
  }
  replica->failure = memory.error();
  replica->damaged = true;
  Review(lock, *replica->content);
}

// Each takes at least one of the server's descriptors.
Status Replicas::CheckMayShelve(const std::string& owner) const {
  const Tally& tally = tallies_.at(owner);
  if (tally.replicas < tally.tenant.max_replicas) return {};
  return Fail(kTooManyRequests, "the limit of ", Count(tally.tenant.max_replicas, "replica"),
              " is reached. Evict or remove some datasets.");
}

// Takes ownership. A Replica cannot be moved.
std::shared_ptr<Replica> Replicas::Shelve(Replica* made) {
  std::shared_ptr<Replica> replica(made);
  shelves_[replica->content.get()].replicas.push_back(replica);
  by_id_[replica->id] = replica;
  ++tallies_.at(replica->owner).replicas;
  return replica;
}

void Replicas::Discard(Lock& lock, const std::shared_ptr<Replica>& replica,
                       ReplicaEvent::Kind why) {
  if (replica->memory || replica->failure) Tell(lock, *replica, why);  // Else it only held a place.
  if (replica->memory) replica->memory->Retire();
  for (Shortfall& shortfall : shortfalls_) {
    if (!replica->memory || shortfall.device != replica->placement.device) continue;
    if (shortfall.owner != replica->owner) continue;
    shortfall.bytes -= std::min(shortfall.bytes, TotalSize(replica->memory->segments()));
  }
  lock.garbage.push_back(std::move(replica->memory));
  replica->loading = false;
  load_ended_.notify_all();
  std::erase(shelves_.at(replica->content.get()).replicas, replica);
  --tallies_.at(replica->owner).replicas;
  by_id_.erase(replica->id);
  emptied_ = clock_();
  WakeAt(emptied_);
}

void Replicas::MakeUpShortfalls(Lock& lock) {
  for (const Shortfall& shortfall : shortfalls_) {
    for (const std::shared_ptr<Replica>& victim : VictimsFor(shortfall, shelves_)) {
      *shortfall.freed += TotalSize(victim->memory->segments());
      Discard(lock, victim, kReclaimed);
      Review(lock, *victim->content);
    }
  }
}

void Replicas::Tell(Lock& lock, const Replica& replica, ReplicaEvent::Kind kind) {
  if (!listener_) return;
  const ReplicaEvent event{kind,           replica.owner,
                           replica.name,   replica.placement.device->id(),
                           replica.size(), clock_() - replica.begun};
  lock.notices.emplace_back([this, event] { listener_(event); });
}

// Decides whether a replica without readers stays, when nothing is short of room.
void Replicas::Review(Lock& lock, const Content& content) {
  const auto entry = shelves_.find(&content);
  if (entry == shelves_.end()) return;
  const Shelf& shelf = entry->second;
  const std::vector<std::shared_ptr<Replica>> replicas = shelf.replicas;  // Discard changes it.
  for (const std::shared_ptr<Replica>& replica : replicas) {
    if (!replica->leases.empty()) continue;
    if (replica->loading && replica->drafted && !replica->being_named) {  // Its loader has gone.
      Discard(lock, replica, kAbandoned);
      continue;
    }
    if (replica->loading) continue;
    if (replica != shelf.Find(replica->placement)) {
      Discard(lock, replica, replica->failure ? kFailed : replica->damaged ? kDamaged : kDuplicate);
      continue;
    }
    if (shelf.IsPinned(*replica)) continue;
    const Time due = replica->last_used + idle_timeout_;
    if (shelf.claims.empty() || due <= clock_()) {
      Discard(lock, replica, shelf.claims.empty() ? kUnnamed : kIdle);
    } else {
      WakeAt(due);
    }
  }
  if (shelf.claims.empty() && shelf.replicas.empty()) shelves_.erase(entry);
}

void Replicas::WakeAt(Time time) {
  if (time >= next_work_) return;
  next_work_ = time;
  rescheduled_.notify_all();
}

}  // namespace resident::server

#include "server/catalog/replicas.h"

#include <algorithm>
#include <ranges>

namespace resident::server {

namespace {

using enum ReplicaEvent::Kind;

constexpr Duration kDefaultTtl = std::chrono::seconds(60);

Grant GrantOf(const Lease& lease) {
  Grant grant{lease.id, lease.version, lease.replica->placement};
  grant.loader = lease.draft != nullptr;
  if (lease.lifelines.empty()) grant.ttl = lease.ttl.value_or(kDefaultTtl);
  return grant;
}

// Others are waiting for the outcome, so there must be one.
Result<std::unique_ptr<Allotment>> RunLoad(const Replicas::LoadFunction& load, Errand& errand) {
  try {
    return load(errand);
  } catch (const std::exception& error) {
    return Fail(kSystemFailed, "the load failed in the server: ", error.what());
  }
}

}  // namespace

// Holds the mutex, and collects what must wait until it has let go.
class Replicas::Lock {
 public:
  explicit Lock(Replicas& replicas) : held(replicas.mutex_) {}

  ~Lock() {
    held.unlock();
    garbage.clear();
    drafts.clear();
    for (const Leases::OnEnd& notice : notices) notice();
  }

  std::unique_lock<std::mutex> held;
  std::vector<std::shared_ptr<const Memory>> garbage;
  std::vector<std::shared_ptr<Draft>> drafts;  // The next loader starts once the memory is free.
  std::vector<Leases::OnEnd> notices;
};

Replicas::Replicas(Clock clock, Duration idle_timeout, ReplicaListener listener)
    : clock_(std::move(clock)),
      idle_timeout_(idle_timeout),
      listener_(std::move(listener)),
      emptied_(clock_()) {}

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

Result<Grant> Replicas::Acquire(const Order& order, std::shared_ptr<const Version> version,
                                const LeaseTerms& terms) {
  Lock lock(*this);
  ASSIGN_OR_RETURN(const std::shared_ptr<Replica> replica, MakeResident(lock, order));

  // During a load the reader may have given up or died, or a retry may have overtaken this call.
  const auto find = [&] { return FindRetried(version->name, terms); };
  Result<Grant> grant = Check(order.demand.patience).and_then(find).transform([&](Lease* lease) {
    return Issue(lease ? *lease : AddLease(std::move(version), replica, terms), terms);
  });
  Review(lock, *order.content);
  return grant;
}

Result<std::optional<Grant>> Replicas::Regrant(const std::string& name, const LeaseTerms& terms) {
  const Lock lock(*this);
  ASSIGN_OR_RETURN(Lease* const lease, FindRetried(name, terms));
  return lease ? std::optional(Issue(*lease, terms)) : std::nullopt;
}

Result<Grant> Replicas::Appoint(std::shared_ptr<const Version> version, const Placement& placement,
                                const std::string& key, std::shared_ptr<Draft> draft,
                                const LeaseTerms& terms) {
  const Lock lock(*this);
  ASSIGN_OR_RETURN(Lease * lease, FindRetried(version->name, terms));
  if (!lease) {
    const auto replica = Shelve(version->name, key, version->content, placement);
    replica->drafted = true;
    ++load_count_;
    lease = &AddLease(std::move(version), replica, terms);
    lease->draft = std::move(draft);
  }
  return Issue(*lease, terms);
}

Result<Grant> Replicas::Revise(const LeaseId& id, std::shared_ptr<const Version> version,
                               std::shared_ptr<const Allotment> memory) {
  Lock lock(*this);
  ASSIGN_OR_RETURN(Lease* const lease, FindLease(id));
  if (const std::shared_ptr<Replica> old = lease->replica; old->content != version->content) {
    lease->replica = Shelve(old->name, old->key, version->content, old->placement);
    lease->replica->begun = old->begun;
    lease->replica->drafted = true;
    lease->replica->memory = std::move(memory);
    lease->replica->leases.swap(old->leases);
    old->memory = nullptr;  // It has moved, and is not freed.
    lease->version = std::move(version);
    Review(lock, *old->content);
  }
  return Issue(*lease, {});
}

Result<Grant> Replicas::Publish(const LeaseId& id, std::shared_ptr<const Version> version) {
  Lock lock(*this);
  ASSIGN_OR_RETURN(Lease* const lease, FindLease(id));
  lease->version = std::move(version);
  lease->replica->loading = false;
  Tell(lock, *lease->replica, kLoaded);
  load_ended_.notify_all();
  lock.drafts.push_back(std::move(lease->draft));
  return GrantOf(*lease);
}

void Replicas::Attach(const LeaseId& id, std::shared_ptr<Pledge> pledge) {
  const Lock lock(*this);
  if (Lease* lease = leases_.Find(id)) lease->pledge = std::move(pledge);
}

Result<Grant> Replicas::Renew(const LeaseId& id, std::optional<Duration> ttl, uint64_t loaded) {
  const Lock lock(*this);
  ASSIGN_OR_RETURN(Lease* const lease, FindLease(id));
  if (loaded && lease->draft) lease->replica->errand.loaded = loaded;
  if (ttl) lease->ttl = ttl;
  StartTtl(*lease);
  return GrantOf(*lease);
}

void Replicas::Release(const LeaseId& id) {
  Lock lock(*this);
  if (leases_.Find(id)) End(lock, id);
}

void Replicas::Abandon(const std::string& request_id, const LifelineId& lifeline) {
  Lock lock(*this);
  const Lease* lease = leases_.FindByRequest(request_id);
  if (lease && lease->lifelines.contains(lifeline)) {
    End(lock, lease->id);
  } else {
    leases_.MarkAbandoned(lifeline, request_id);
  }
}

Result<Replicas::Leased> Replicas::Find(const LeaseId& id) {
  const Lock lock(*this);
  ASSIGN_OR_RETURN(const Lease* lease, FindLease(id));
  return Leased{lease->version, lease->replica->memory, lease->replica->placement, lease->draft};
}

Replicas::Lifeline Replicas::OpenLifeline(Leases::OnEnd on_end) {
  const Lock lock(*this);
  return {leases_.OpenLifeline(std::move(on_end)), [this](const LifelineId& lifeline) {
            Lock closing(*this);
            for (const LeaseId& id : leases_.CloseLifeline(lifeline)) End(closing, id);
          }};
}

Status Replicas::Tie(const LeaseId& id, const LifelineId& lifeline) {
  const Lock lock(*this);
  ASSIGN_OR_RETURN(Lease* const lease, FindLease(id));
  leases_.Tie(*lease, lifeline);
  return {};
}

Result<std::shared_ptr<const Segment>> Replicas::Redeem(const Ticket& ticket,
                                                        const LifelineId& connection) {
  const Lock lock(*this);
  const std::optional<Leases::Entitlement> entitlement = leases_.Redeem(ticket);
  if (!entitlement) {
    return Fail(kTicketNotFound, "the ticket was used before, or its lease has ended. ",
                "Acquire the dataset again.");
  }
  Lease& lease = *entitlement->lease;
  if (lease.lifelines.empty() && !lease.ttl) leases_.Tie(lease, connection);
  const std::shared_ptr<const Allotment>& memory = lease.replica->memory;
  return std::shared_ptr<const Segment>(memory, &memory->segments()[entitlement->segment]);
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

std::vector<ReplicaReport> Replicas::Report(const Content& content) const {
  const std::scoped_lock lock(mutex_);
  std::vector<ReplicaReport> reports;
  if (const auto shelf = shelves_.find(&content); shelf != shelves_.end()) {
    for (const auto& replica : shelf->second.replicas) {
      reports.push_back(ReportOf(*replica, shelf->second.IsPinned(*replica)));
    }
  }
  return reports;
}

Replicas::Summary Replicas::Summarize() const {
  const std::scoped_lock lock(mutex_);
  Summary summary{.lease_count = leases_.size(), .load_count = load_count_};
  for (const Shelf& shelf : shelves_ | std::views::values) {
    for (const auto& replica : shelf.replicas) {
      summary.replicas.push_back(ReportOf(*replica, shelf.IsPinned(*replica)));
    }
  }
  return summary;
}

std::optional<Time> Replicas::empty_since() const {
  const std::scoped_lock lock(mutex_);
  return replica_count_ == 0 ? std::optional(emptied_) : std::nullopt;
}

std::shared_ptr<Replica> Replicas::FindReplica(const Content& content,
                                               const Placement& placement) const {
  const auto shelf = shelves_.find(&content);
  if (shelf == shelves_.end()) return nullptr;
  const auto found = std::ranges::find(shelf->second.replicas, placement, &Replica::placement);
  return found == shelf->second.replicas.end() ? nullptr : *found;
}

Result<std::shared_ptr<Replica>> Replicas::MakeResident(Lock& lock, const Order& order) {
  // A replica may be discarded between the end of its load and a waiter's turn, hence the loop.
  for (;;) {
    std::shared_ptr<Replica> replica = FindReplica(*order.content, order.placement);
    if (!order.load && (!replica || replica->loading)) {
      return Fail(kReplicaAbsent, Quote(order.name), " is not resident there. Acquire loads it.");
    }
    if (!replica) return LoadNew(lock, order);
    RETURN_IF_ERROR(AwaitLoad(lock, *replica, order.demand));
    if (replica->memory) return replica;
    // Another name may have another path to the same bytes, and another caller other hints.
    const std::optional<Error>& failure = replica->failure;
    if (failure && replica->name == order.name && !failure->Is(kOutOfMemory) &&
        !failure->Is(kCancelled)) {
      return Failure(*failure);
    }
  }
}

Status Replicas::AwaitLoad(Lock& lock, Replica& replica, const Demand& demand) {
  if (!replica.loading) return {};
  replica.errand.Hasten(demand.urgency);
  std::optional<Error> obstacle;
  RETURN_IF_ERROR(WaitUntil(load_ended_, lock.held, demand.patience, [&] {
    if (!demand.MayWaitForRoom()) obstacle = replica.errand.obstacle();
    return obstacle || !replica.loading;
  }));
  return obstacle ? Failure(*obstacle) : Status();
}

Result<std::shared_ptr<Replica>> Replicas::LoadNew(Lock& lock, const Order& order) {
  std::shared_ptr<Replica> replica =
      Shelve(order.name, "", order.content, order.placement, order.demand.urgency);
  ++load_count_;

  lock.held.unlock();
  Result<std::unique_ptr<Allotment>> memory = RunLoad(order.load, replica->errand);
  lock.held.lock();

  replica->loading = false;
  replica->last_used = clock_();
  load_ended_.notify_all();
  if (!memory) {
    replica->failure = memory.error();
    Discard(lock, replica, kFailed);
    Review(lock, *order.content);
    return Failure(memory.error());
  }
  replica->memory = *std::move(memory);
  Tell(lock, *replica, kLoaded);
  return replica;
}

std::shared_ptr<Replica> Replicas::Shelve(const std::string& name, const std::string& key,
                                          const std::shared_ptr<Content>& content,
                                          const Placement& placement, const Urgency& urgency) {
  ++replica_count_;
  return shelves_[content.get()].replicas.emplace_back(new Replica{.name = name,
                                                                   .key = key,
                                                                   .content = content,
                                                                   .placement = placement,
                                                                   .errand = Errand(urgency),
                                                                   .begun = clock_()});
}

Lease& Replicas::AddLease(std::shared_ptr<const Version> version,
                          const std::shared_ptr<Replica>& replica, const LeaseTerms& terms) {
  Lease& lease = leases_.Add({.version = std::move(version),
                              .replica = replica,
                              .reader = terms.reader,
                              .request_id = terms.request_id,
                              .ttl = terms.ttl});
  replica->leases.insert(&lease);
  return lease;
}

Result<Lease*> Replicas::FindLease(const LeaseId& id) {
  if (Lease* lease = leases_.Find(id)) return lease;
  return Fail(kLeaseNotFound, "there is no such lease: it was released, or has expired. ",
              "Acquire the dataset again.");
}

Result<Lease*> Replicas::FindRetried(const std::string& name, const LeaseTerms& terms) {
  if (terms.lifeline && !leases_.IsOpen(*terms.lifeline)) {
    return Fail(kLifelineNotFound, "the lifeline is closed, or belongs to another server. ",
                "Connect to the handle socket again.");
  }
  if (terms.lifeline && leases_.IsAbandoned(*terms.lifeline, terms.request_id)) {
    return Fail(kCancelled, "the caller has abandoned this request");
  }
  Lease* lease = leases_.FindByRequest(terms.request_id);
  if (lease && lease->version->name != name) {
    return Fail(kInvalidArgument, "the request_id ", Quote(terms.request_id),
                " is in use for another dataset. Give each request its own.");
  }
  return lease;
}

Grant Replicas::Issue(Lease& lease, const LeaseTerms& terms) {
  if (terms.lifeline) leases_.Tie(lease, *terms.lifeline);
  StartTtl(lease);
  if (!lease.replica->memory) return GrantOf(lease);
  const std::span<const Segment> segments = lease.replica->memory->segments();
  const bool by_ticket = lease.replica->placement.kind != HandleKind::kCudaIpc;
  if (by_ticket) leases_.IssueTickets(lease, segments.size());

  Grant grant = GrantOf(lease);
  for (size_t i = 0; i < segments.size(); ++i) {
    grant.segments.push_back(
        {by_ticket ? lease.tickets[i].text : segments[i].ipc_handle, segments[i].size});
  }
  return grant;
}

void Replicas::StartTtl(Lease& lease) {
  if (!lease.lifelines.empty()) return;
  const Time expiry = clock_() + lease.ttl.value_or(kDefaultTtl);
  lease.lapsed = false;
  leases_.SetExpiry(lease, expiry);
  WakeAt(expiry);
}

void Replicas::End(Lock& lock, const LeaseId& id) {
  const Lease* ending = leases_.Find(id);
  ending->replica->leases.erase(ending);
  Lease lease = leases_.Remove(id, lock.notices);
  lock.drafts.push_back(std::move(lease.draft));
  lease.replica->last_used = clock_();
  Review(lock, *lease.replica->content);
  // What a pledge gives back may be enough, and those who wait will see.
  if (lease.replica->leases.empty() && !lease.pledge) MakeUpShortfalls(lock);
}

void Replicas::Discard(Lock& lock, const std::shared_ptr<Replica>& replica,
                       ReplicaEvent::Kind why) {
  if (replica->memory || replica->failure) Tell(lock, *replica, why);  // Else it only held a place.
  if (replica->memory) replica->memory->Retire();
  for (Shortfall& shortfall : shortfalls_) {
    if (!replica->memory || shortfall.device != replica->placement.device) continue;
    shortfall.bytes -= std::min(shortfall.bytes, TotalSize(replica->memory->segments()));
  }
  lock.garbage.push_back(std::move(replica->memory));
  replica->loading = false;
  load_ended_.notify_all();
  std::erase(shelves_.at(replica->content.get()).replicas, replica);
  --replica_count_;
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
  const ReplicaEvent event{kind, replica.name, replica.placement.device->id(),
                           replica.content->layout().size, clock_() - replica.begun};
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
    if (replica->loading && replica->drafted) {  // Its loader has gone.
      Discard(lock, replica, kAbandoned);
      continue;
    }
    if (replica->loading || shelf.IsPinned(*replica)) continue;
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

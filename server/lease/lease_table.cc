#include "server/lease/lease_table.h"

#include "common/id.h"

namespace resident::server {
namespace {

constexpr Duration kDefaultTtl = std::chrono::seconds(60);

std::optional<Receipt> ReceiptOf(const Lease& lease, const ReplicaView& replica) {
  const Placement& placement = replica.spec.placement;
  if (lease.draft || placement.kind == HandleKind::kCudaIpc || placement.is_cache()) {
    return std::nullopt;
  }
  std::vector<Receipt::Part> parts;
  for (const auto& [id, origin, size, buffer] : replica.composition->parts) {
    uint64_t segment_size = 0;
    for (const auto& segment : buffer->segments()) {
      segment_size = std::max(segment_size, segment->handle.size);
    }
    parts.push_back({id, origin, size, buffer->footprint(), segment_size, buffer->identity()});
  }
  return Receipt{.lease = lease.id,
                 .request_id = lease.request_id,
                 .reader = lease.reader,
                 .owner = replica.spec.owner,
                 .name = lease.version->name,
                 .version = lease.version->number,
                 .content = replica.spec.content->id(),
                 .size = replica.spec.size,
                 .replica = replica.id,
                 .device = placement.device->id(),
                 .kind = placement.kind,
                 .gpu_bytes = placement.gpu_bytes,
                 .audience = replica.spec.audience,
                 .parts = std::move(parts),
                 .arrangement = replica.composition->arrangement};
}

Grant GrantOf(const Lease& lease, const ReplicaView& replica) {
  Grant grant{lease.id, lease.version, replica.spec.placement};
  if (lease.lifelines.empty()) grant.ttl = lease.ttl.value_or(kDefaultTtl);
  grant.loader = lease.draft != nullptr;
  grant.receipt = ReceiptOf(lease, replica);
  grant.complete = replica.state != ReplicaState::kLoading && !replica.failure;
  if (replica.composition) grant.arrangement = replica.composition->arrangement;
  return grant;
}

// Two containers' pids may be equal, but their connections differ. A lease that says nothing of its
// process counts as a process of its own.
std::string ProcessOf(const Reader& reader, const std::string& lifeline) {
  return reader.pid || !lifeline.empty() ? Cat(reader.pid, " ", reader.pod, " ", lifeline)
                                         : RandomToken();
}

// Shows the lease as it is now in its replica's reports.
void UpdateHolder(const Lease& lease) {
  lease.replica.SetHolder({lease.id, lease.reader, lease.process, lease.expiry.has_value(),
                           lease.lapsed, lease.promise != nullptr});
}

}  // namespace

// Collects the leases that a call ends, and releases them when it is destroyed. Declare it before
// the lock.
class LeaseTable::Ended {
 public:
  ~Ended() {
    leases_.clear();
    for (const LeaseIndex::EndListener& listener : listeners_) listener();
  }

  void Take(LeaseIndex& index, const LeaseId& id) {
    leases_.push_back(index.Remove(id, listeners_));
  }

 private:
  std::list<Lease> leases_;
  std::vector<LeaseIndex::EndListener> listeners_;
};

Status LeaseTable::CheckBelowLimit(const Tenant& tenant) const {
  const MutexLock lock(mutex_);
  return CheckCount(tenant);
}

Result<std::optional<Grant>> LeaseTable::FindRetried(const Tenant& tenant, const std::string& name,
                                                     const LeaseTerms& terms) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Lease* const lease, FindByRequest(tenant, name, terms));
  if (!lease) return std::nullopt;
  KeepAlive(*lease, terms);
  return IssueHandles(*lease);
}

// The arguments that are not moved into a lease are destroyed after the lock.
Result<Grant> LeaseTable::Add(const Tenant& tenant, const LeaseTerms& terms, VersionPtr version,
                              ReplicaRef replica, std::shared_ptr<Draft> draft) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Lease * lease, FindByRequest(tenant, version->name, terms));
  if (!lease) {
    RETURN_IF_ERROR(CheckCount(tenant));
    lease = &index_.Add({.id = {RandomToken(), tenant.name},
                         .version = std::move(version),
                         .reader = terms.reader,
                         .process = ProcessOf(terms.reader, terms.lifeline.value_or("")),
                         .request_id = terms.request_id,
                         .ttl = terms.ttl,
                         .draft = std::move(draft),
                         .counted = replica.View().spec.placement.device->CountLease(),
                         .replica = std::move(replica)});
  }
  KeepAlive(*lease, terms);
  return IssueHandles(*lease);
}

void LeaseTable::Restore(const Receipt& receipt, VersionPtr version, ReplicaRef replica,
                         const LifelineId& lifeline) {
  const MutexLock lock(mutex_);
  TieLease(index_.Add({.id = receipt.lease,
                       .version = std::move(version),
                       .reader = receipt.reader,
                       .process = ProcessOf(receipt.reader, lifeline.text),
                       .request_id = receipt.request_id,
                       .counted = replica.View().spec.placement.device->CountLease(),
                       .replica = std::move(replica)}),
           lifeline);
}

Result<LeaseTable::Found> LeaseTable::Find(const LeaseId& id) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const Lease* lease, FindLease(id));
  return Found{lease->version, lease->draft, lease->replica.Share()};
}

Result<Grant> LeaseTable::Revise(const LeaseId& id, VersionPtr version) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Lease* const lease, FindLease(id));
  lease->version.swap(version);
  KeepAlive(*lease, {});
  return IssueHandles(*lease);
}

Result<Grant> LeaseTable::MakeReader(const LeaseId& id, VersionPtr version) {
  std::shared_ptr<Draft> draft;
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Lease* const lease, FindLease(id));
  lease->version.swap(version);
  lease->draft.swap(draft);
  return GrantOf(*lease, lease->replica.View());
}

void LeaseTable::SetPromise(const LeaseId& id, std::shared_ptr<void> promise) {
  const MutexLock lock(mutex_);
  Lease* const lease = index_.Find(id);
  if (!lease) return;
  lease->promise.swap(promise);
  UpdateHolder(*lease);
}

Result<Ticket> LeaseTable::SetBoard(const LeaseId& id, std::shared_ptr<const Segment> board) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Lease* const lease, FindLease(id));
  lease->board.swap(board);
  return index_.IssueAnotherTicket(*lease);
}

Result<Grant> LeaseTable::Renew(const LeaseId& id, std::optional<Duration> ttl, uint64_t loaded) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Lease* const lease, FindLease(id));
  const ReplicaView replica = lease->replica.View();
  if (loaded && lease->draft) replica.load->loaded = loaded;
  if (ttl) lease->ttl = ttl;
  KeepAlive(*lease, {});
  return GrantOf(*lease, replica);
}

void LeaseTable::Release(const LeaseId& id) {
  Ended ended;
  const MutexLock lock(mutex_);
  if (index_.Find(id)) ended.Take(index_, id);
}

void LeaseTable::ReleaseAllOf(const std::string& tenant) {
  Ended ended;
  const MutexLock lock(mutex_);
  for (const LeaseId& id : index_.IdsOf(tenant)) ended.Take(index_, id);
}

void LeaseTable::Abandon(const std::string& request_id, const LifelineId& lifeline) {
  Ended ended;
  const MutexLock lock(mutex_);
  const Lease* lease = index_.FindByRequest({request_id, lifeline.tenant});
  if (lease && lease->lifelines.contains(lifeline)) {
    ended.Take(index_, lease->id);
  } else {
    index_.MarkAbandoned(lifeline, request_id);
  }
}

Lifeline LeaseTable::OpenLifeline(const std::string& tenant, LeaseIndex::EndListener on_end) {
  const MutexLock lock(mutex_);
  return {index_.OpenLifeline(tenant, std::move(on_end)), [this](const LifelineId& lifeline) {
            Ended ended;
            const MutexLock closing(mutex_);
            for (const LeaseId& id : index_.CloseLifeline(lifeline)) ended.Take(index_, id);
          }};
}

Status LeaseTable::Tie(const LeaseId& id, const LifelineId& lifeline) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Lease* const lease, FindLease(id));
  TieLease(*lease, lifeline);
  return {};
}

Result<std::shared_ptr<const Segment>> LeaseTable::Redeem(const Ticket& ticket,
                                                          const LifelineId& connection) {
  const MutexLock lock(mutex_);
  const std::optional<LeaseIndex::TicketTarget> target = index_.Redeem(ticket);
  if (!target) {
    return Fail(kTicketNotFound, "the ticket was used before, or its lease has ended. ",
                "Acquire the dataset again.");
  }
  Lease& lease = *target->lease;
  if (lease.lifelines.empty() && !lease.ttl) TieLease(lease, connection);
  const std::shared_ptr<const DeviceBuffer> memory = lease.replica.View().memory;
  if (target->segment >= memory->segments().size()) return lease.board;
  return std::shared_ptr<const Segment>(memory, &memory->segments()[target->segment]->handle);
}

void LeaseTable::Expire() {
  Ended ended;
  const MutexLock lock(mutex_);
  while (Lease* lease = index_.NextToExpire()) {
    if (lease->expiry > clock_()) return alarm_.WakeBy(lease->expiry.value_or(Time::max()));

    // Freeing cuda-ipc memory under a reader that has it mapped is undefined.
    if (lease->replica.View().spec.placement.kind == HandleKind::kCudaIpc && !lease->draft) {
      lease->lapsed = true;
      index_.SetExpiry(*lease, std::nullopt);
      UpdateHolder(*lease);
    } else {
      ended.Take(index_, lease->id);
    }
  }
}

Status LeaseTable::CheckCount(const Tenant& tenant) const {
  if (index_.CountOf(tenant.name) < tenant.max_leases) return {};
  return Fail(kTooManyRequests, "the limit of ", Count(tenant.max_leases, "lease"),
              " is reached. Release some.");
}

Result<Lease*> LeaseTable::FindLease(const LeaseId& id) {
  if (Lease* lease = index_.Find(id)) return lease;
  return Fail(kLeaseNotFound, "there is no such lease: it was released, or has expired. ",
              "Acquire the dataset again.");
}

Result<Lease*> LeaseTable::FindByRequest(const Tenant& tenant, const std::string& name,
                                         const LeaseTerms& terms) {
  if (terms.lifeline) {
    const LifelineId lifeline{*terms.lifeline, tenant.name};
    if (!index_.IsOpen(lifeline)) {
      return Fail(kLifelineNotFound, "the lifeline is closed, or belongs to another server. ",
                  "Connect to the handle socket again.");
    }
    if (index_.IsAbandoned(lifeline, terms.request_id)) {
      return Fail(kCancelled, "the caller has abandoned this request");
    }
  }
  Lease* lease = index_.FindByRequest({terms.request_id, tenant.name});
  if (lease && !name.empty() && lease->version->name != name) {
    return Fail(kInvalidArgument, "the request_id ", Quote(terms.request_id),
                " is in use for another dataset. Give each request its own.");
  }
  return lease;
}

void LeaseTable::TieLease(Lease& lease, const LifelineId& lifeline) {
  index_.Tie(lease, lifeline);
  UpdateHolder(lease);
}

// Ties the lease to the terms' lifeline. A lease without any starts its time to live again.
void LeaseTable::KeepAlive(Lease& lease, const LeaseTerms& terms) {
  if (terms.lifeline) return TieLease(lease, {*terms.lifeline, lease.id.tenant});
  if (!lease.lifelines.empty()) return;
  const Time expiry = clock_() + lease.ttl.value_or(kDefaultTtl);
  lease.lapsed = false;
  index_.SetExpiry(lease, expiry);
  alarm_.WakeBy(expiry);
  UpdateHolder(lease);
}

Grant LeaseTable::IssueHandles(Lease& lease) {
  const ReplicaView replica = lease.replica.View();
  Grant grant = GrantOf(lease, replica);
  if (!replica.memory) return grant;  // A loader has none until it allocates.

  const bool by_ticket = grant.placement.kind != HandleKind::kCudaIpc;
  if (by_ticket) index_.IssueTickets(lease, replica.memory->segments().size());
  const Composition& composition = *replica.composition;
  for (size_t part = 0; part < composition.parts.size(); ++part) {
    for (const auto& segment : composition.parts[part].buffer->segments()) {
      const size_t number = grant.segments.size();
      grant.segments.push_back({by_ticket ? lease.tickets[number].text : segment->handle.ipc_handle,
                                segment->handle.size,
                                grant.loader && part < composition.borrowed_count});
    }
  }
  return grant;
}

}  // namespace resident::server

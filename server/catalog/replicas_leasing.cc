// The part of Replicas that gives and ends leases.
#include "server/catalog/replicas.h"

namespace resident::server {
namespace {

constexpr Duration kDefaultTtl = std::chrono::seconds(60);

Grant GrantOf(const Lease& lease) {
  Grant grant{lease.id, lease.version, lease.replica->placement};
  grant.loader = lease.draft != nullptr;
  grant.receipt = ReceiptOf(lease);
  grant.complete = !lease.replica->loading && !lease.replica->failure;
  if (lease.lifelines.empty()) grant.ttl = lease.ttl.value_or(kDefaultTtl);
  return grant;
}

}  // namespace

Result<Grant> Replicas::Acquire(const Order& order, std::shared_ptr<const Version> version,
                                const LeaseTerms& terms) {
  Lock lock(*this);
  RETURN_IF_ERROR(CheckMayLease(terms.tenant));  // Before a load, and again after it.
  ASSIGN_OR_RETURN(const std::shared_ptr<Replica> replica, MakeResident(lock, order));

  // During a load the reader may have given up or died, or a retry may have overtaken this call.
  const auto find = [&] { return FindRetried(version->name, terms); };
  const auto issue = [&](Lease* lease) -> Result<Grant> {
    if (!lease) RETURN_IF_ERROR(CheckMayLease(terms.tenant));
    return Issue(lease ? *lease : AddLease(std::move(version), replica, terms), terms);
  };
  Result<Grant> grant = Check(order.demand.patience).and_then(find).and_then(issue);
  Review(lock, *order.content);
  return grant;
}

Result<Grant> Replicas::Join(const std::string& replica, std::shared_ptr<const Version> version,
                             const LeaseTerms& terms) {
  const Lock lock(*this);
  const auto found = by_id_.find(replica);
  if (found == by_id_.end() || found->second->loading || found->second->failure) {
    return Fail(kReplicaAbsent, "that replica of ", Quote(version->name), " is not resident.");
  }
  RETURN_IF_ERROR(CheckMayLease(terms.tenant));
  return Issue(AddLease(std::move(version), found->second, terms), terms);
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
    RETURN_IF_ERROR(CheckMayLease(terms.tenant));
    RETURN_IF_ERROR(CheckMayShelve(terms.tenant));
    const auto replica = Shelve(new Replica{.owner = terms.tenant,
                                            .name = version->name,
                                            .key = key,
                                            .content = version->content,
                                            .placement = placement,
                                            .begun = clock_(),
                                            .drafted = true});
    ++tallies_.at(terms.tenant).loads;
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
    lease->replica = Shelve(new Replica{.owner = old->owner,
                                        .name = old->name,
                                        .key = old->key,
                                        .content = version->content,
                                        .placement = old->placement,
                                        .begun = old->begun,
                                        .drafted = true,
                                        .memory = std::move(memory)});
    lease->replica->leases.swap(old->leases);
    old->memory = nullptr;  // It has moved, and is not freed.
    lease->version = std::move(version);
    Review(lock, *old->content);
  }
  return Issue(*lease, {});
}

Result<Grant> Replicas::Publish(const LeaseId& id, const Naming& name) {
  std::shared_ptr<Replica> replica;
  {
    const Lock lock(*this);
    ASSIGN_OR_RETURN(const Lease* lease, FindLease(id));
    replica = lease->replica;
    replica->being_named = true;
  }
  const Owned<Replica*> naming(replica.get(), [this](Replica* named) {
    Lock lock(*this);
    named->being_named = false;
    Review(lock, *named->content);
  });
  ASSIGN_OR_RETURN(std::shared_ptr<const Version> version, name());

  Lock lock(*this);
  if (replica->memory) {  // It may have been evicted by force.
    replica->loading = false;
    replica->errand.early.End({});
    Tell(lock, *replica, ReplicaEvent::Kind::kLoaded);
    load_ended_.notify_all();
  }
  ASSIGN_OR_RETURN(Lease* const lease, FindLease(id));
  lease->version = std::move(version);
  lock.drafts.push_back(std::move(lease->draft));
  return GrantOf(*lease);
}

void Replicas::Attach(const LeaseId& id, std::shared_ptr<Pledge> pledge) {
  const Lock lock(*this);
  if (Lease* lease = leases_.Find(id)) lease->pledge = std::move(pledge);
}

Result<Ticket> Replicas::Attach(const LeaseId& id, std::shared_ptr<const Segment> board) {
  Lock lock(*this);
  lock.boards.push_back(std::move(board));
  ASSIGN_OR_RETURN(Lease* const lease, FindLease(id));
  lease->board.swap(lock.boards.back());
  return leases_.IssueAnotherTicket(*lease);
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
  const Lease* lease = leases_.FindByRequest({request_id, lifeline.tenant});
  if (lease && lease->lifelines.contains(lifeline)) {
    End(lock, lease->id);
  } else {
    leases_.MarkAbandoned(lifeline, request_id);
  }
}

Result<Replicas::Leased> Replicas::Find(const LeaseId& id) {
  const Lock lock(*this);
  ASSIGN_OR_RETURN(const Lease* lease, FindLease(id));
  const std::shared_ptr<Replica>& replica = lease->replica;
  return Leased{lease->version,
                replica->memory,
                replica->placement,
                lease->draft,
                {replica, &replica->errand.early}};
}

Replicas::Lifeline Replicas::OpenLifeline(const std::string& tenant, Leases::OnEnd on_end) {
  const Lock lock(*this);
  return {leases_.OpenLifeline(tenant, std::move(on_end)), [this](const LifelineId& lifeline) {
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
  if (entitlement->segment >= memory->segments().size()) return lease.board;
  return std::shared_ptr<const Segment>(memory, &memory->segments()[entitlement->segment]);
}

Status Replicas::CheckMayLease(const std::string& tenant) const {
  const Tally& tally = tallies_.at(tenant);
  if (tally.leases < tally.tenant.max_leases) return {};
  return Fail(kTooManyRequests, "the limit of ", Count(tally.tenant.max_leases, "lease"),
              " is reached. Release some.");
}

Lease& Replicas::AddLease(std::shared_ptr<const Version> version,
                          const std::shared_ptr<Replica>& replica, const LeaseTerms& terms,
                          std::string id) {
  ++tallies_.at(terms.tenant).leases;
  Lease& lease = leases_.Add({.id = {std::move(id), terms.tenant},
                              .version = std::move(version),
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
  Lease* lease = leases_.FindByRequest({terms.request_id, terms.tenant});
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
  --tallies_.at(lease.id.tenant).leases;
  lock.drafts.push_back(std::move(lease.draft));
  lock.boards.push_back(std::move(lease.board));
  lease.replica->last_used = clock_();
  Review(lock, *lease.replica->content);
  // What a pledge gives back may be enough, and those who wait will see.
  if (lease.replica->leases.empty() && !lease.pledge) MakeUpShortfalls(lock);
}

}  // namespace resident::server

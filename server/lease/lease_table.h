#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/base/alarm.h"
#include "server/lease/grant.h"
#include "server/lease/lease_index.h"
#include "server/model/tenant.h"

namespace resident::server {

// Ends the leases that are tied to it when it is destroyed.
using Lifeline = Owned<LifelineId>;

// All tenants' leases, with their lifelines, tickets and expiry. Each lease holds a reference to
// its replica. A call that ends a lease drops that reference after it has released the table's
// mutex, and before it returns. Calls that name a lease fail with LEASE_NOT_FOUND. Thread-safe.
class LeaseTable {
 public:
  // `alarm` is set for the time when Expire has work.
  LeaseTable(Clock clock, Alarm& alarm) : clock_(std::move(clock)), alarm_(alarm) {}

  // Fails with TOO_MANY_REQUESTS if the tenant may have no more leases.
  Status CheckBelowLimit(const Tenant& tenant) const;

  // The lease that an earlier try of the same request took, if it still lasts, with fresh tickets.
  // Fails if the request's lifeline is closed, or has abandoned the request. An empty `name`
  // matches any.
  Result<std::optional<Grant>> FindRetried(const Tenant& tenant, const std::string& name,
                                           const LeaseTerms& terms);

  // Adds a lease, unless FindRetried would now find one or fail. With a `draft` it is a loader's.
  Result<Grant> Add(const Tenant& tenant, const LeaseTerms& terms, VersionPtr version,
                    ReplicaRef replica, std::shared_ptr<Draft> draft = nullptr);

  // Adds a lease that an earlier server gave, and ties it to the open `lifeline`.
  void Restore(const Receipt& receipt, VersionPtr version, ReplicaRef replica,
               const LifelineId& lifeline);

  struct Found {
    VersionPtr version;
    std::shared_ptr<Draft> draft;  // Null for a reader.
    ReplicaRef replica;
  };
  Result<Found> Find(const LeaseId& id);

  // Gives a loader's lease the version that it is writing now, and any lease fresh tickets.
  Result<Grant> Revise(const LeaseId& id, VersionPtr version);

  // Ends the loader role, and makes the lease a reader's of the version that it has sealed.
  Result<Grant> MakeReader(const LeaseId& id, VersionPtr version);

  // Keeps a promise of memory until the lease ends, in place of any earlier one.
  void SetPromise(const LeaseId& id, std::shared_ptr<void> promise);

  // Keeps a board until the lease ends, in place of any earlier one, and returns its ticket.
  Result<Ticket> SetBoard(const LeaseId& id, std::shared_ptr<const Segment> board);

  // Starts the lease's time to live again. `loaded` is a loader's progress in bytes, or zero.
  Result<Grant> Renew(const LeaseId& id, std::optional<Duration> ttl, uint64_t loaded = 0);

  // Ends the lease, if there is one.
  void Release(const LeaseId& id);
  void ReleaseAllOf(const std::string& tenant);

  // As resident.v1.Abandon. The lifeline must be open.
  void Abandon(const std::string& request_id, const LifelineId& lifeline);

  // `on_end` is called, with no Mutex held, when a lease that is tied to the lifeline ends.
  Lifeline OpenLifeline(const std::string& tenant, LeaseIndex::EndListener on_end = {});

  // Makes the lease end with the lifeline, which must be open, instead of expiring.
  Status Tie(const LeaseId& id, const LifelineId& lifeline);

  // Returns the segment that a ticket stands for. A lease with neither a lifeline nor a time to
  // live of its own becomes tied to `connection`, on which the ticket was presented.
  Result<std::shared_ptr<const Segment>> Redeem(const Ticket& ticket, const LifelineId& connection);

  // Ends the leases whose time to live has passed. A reader's lease on cuda-ipc memory only lapses.
  void Expire();

 private:
  class Ended;

  Status CheckCount(const Tenant& tenant) const REQUIRES(mutex_);
  Result<Lease*> FindLease(const LeaseId& id) REQUIRES(mutex_);
  Result<Lease*> FindByRequest(const Tenant& tenant, const std::string& name,
                               const LeaseTerms& terms) REQUIRES(mutex_);
  void TieLease(Lease& lease, const LifelineId& lifeline) REQUIRES(mutex_);
  void KeepAlive(Lease& lease, const LeaseTerms& terms) REQUIRES(mutex_);
  Grant IssueHandles(Lease& lease) REQUIRES(mutex_);

  const Clock clock_;
  Alarm& alarm_;
  mutable Mutex mutex_;
  LeaseIndex index_ GUARDED_BY(mutex_);
};

}  // namespace resident::server

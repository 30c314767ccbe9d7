#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/model/ids.h"
#include "server/replica/replica_table.h"

namespace resident::server {

// What a client that writes a dataset holds until it seals it. Only the service looks inside.
struct Draft;

// A reader's hold on one replica, or a loader's on the replica that it writes.
struct Lease {
  LeaseId id;
  VersionPtr version;
  Reader reader;
  std::string process;  // As in Holder.
  std::string request_id;
  std::optional<Duration> ttl;  // Nothing if the reader left it to the server.
  bool lapsed = false;          // It has expired, but its cuda-ipc memory may still be mapped.

  // These are released from the last to the first, so the next loader starts once memory is free.
  std::shared_ptr<Draft> draft;
  std::shared_ptr<void> promise;
  Quota::Charge counted;  // From Device::CountLease.
  ReplicaRef replica;
  std::shared_ptr<const Segment> board;  // Its ticket is the last one. See streaming.proto.

  // Only LeaseIndex changes the members below.
  std::optional<Time> expiry;
  std::set<LifelineId> lifelines;
  std::vector<Ticket> tickets;
};

// The leases, indexed by everything that refers to them. Not thread-safe.
class LeaseIndex {
 public:
  // Tells a lifeline that a lease which was tied to it has ended.
  using EndListener = std::function<void()>;

  // The lease's id must be new. The reference is valid until Remove.
  Lease& Add(Lease lease);

  // Both return null if there is no such lease.
  Lease* Find(const LeaseId& id);
  Lease* FindByRequest(const RequestId& request);

  // Returns the lease, and appends the listeners of its open lifelines to `listeners`.
  Lease Remove(const LeaseId& id, std::vector<EndListener>& listeners);

  size_t CountOf(const std::string& tenant) const;
  std::vector<LeaseId> IdsOf(const std::string& tenant) const;

  void SetExpiry(Lease& lease, std::optional<Time> expiry);

  // The lease that expires first, or null.
  Lease* NextToExpire();

  LifelineId OpenLifeline(const std::string& tenant, EndListener on_end);
  bool IsOpen(const LifelineId& lifeline) const { return lifelines_.contains(lifeline); }

  // Makes the lease end with the lifeline, which must be open, instead of expiring.
  void Tie(Lease& lease, const LifelineId& lifeline);

  // An open lifeline remembers the last few requests that were abandoned before they had a lease.
  void MarkAbandoned(const LifelineId& lifeline, std::string request_id);
  bool IsAbandoned(const LifelineId& lifeline, const std::string& request_id) const;

  // Returns the leases that were tied to the lifeline. The caller must remove them.
  std::set<LeaseId> CloseLifeline(const LifelineId& lifeline);

  // Replaces the lease's tickets with one for each of its `segments`.
  void IssueTickets(Lease& lease, size_t segments);
  const Ticket& IssueAnotherTicket(Lease& lease);

  struct TicketTarget {
    Lease* lease;
    size_t segment;
  };

  // Uses a ticket up. Returns nothing if it is unknown or has been used.
  std::optional<TicketTarget> Redeem(const Ticket& ticket);

 private:
  struct Lifeline {
    EndListener on_end;
    std::set<LeaseId> leases;
    std::vector<std::string> abandoned;
  };

  std::map<LeaseId, Lease> leases_;
  std::map<std::string, size_t> counts_;  // By tenant.
  std::map<RequestId, Lease*> by_request_;
  std::set<std::pair<Time, LeaseId>> by_expiry_;
  std::map<Ticket, TicketTarget> tickets_;
  std::map<LifelineId, Lifeline> lifelines_;
};

}  // namespace resident::server

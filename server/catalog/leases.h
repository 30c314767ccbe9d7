#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/id.h"
#include "server/catalog/patience.h"
#include "server/model/content.h"
#include "server/model/receipt.h"
#include "server/model/tenant.h"

namespace resident::server {

class Pledge;
struct Draft;
struct Replica;
struct Segment;

struct Lease {
  LeaseId id;
  std::shared_ptr<const Version> version;
  std::shared_ptr<Replica> replica;
  Reader reader;
  std::string request_id;
  std::optional<Duration> ttl;  // Unless the reader left it to the server.
  bool lapsed = false;
  std::shared_ptr<Draft> draft;  // While it has the loader role.
  std::shared_ptr<Pledge> pledge;
  std::shared_ptr<const Segment> board;  // Its ticket is the last. See streaming.proto.

  // Only Leases changes these.
  std::optional<Time> expiry;
  std::set<LifelineId> lifelines;
  std::vector<Ticket> tickets;
};

// The leases, indexed by everything that refers to them. Not thread-safe.
class Leases {
 public:
  // Called when a lease that is tied to a lifeline ends while that is open.
  using OnEnd = std::function<void()>;

  // Its id must be new. The reference is good until Remove.
  Lease& Add(Lease lease);

  // Null if there is none.
  Lease* Find(const LeaseId& id);
  Lease* FindByRequest(const RequestId& request);

  // Returns the lease, and appends to `notices` what its lifelines asked to have called.
  Lease Remove(const LeaseId& id, std::vector<OnEnd>& notices);

  void SetExpiry(Lease& lease, std::optional<Time> expiry);

  // The lease that expires first, or null.
  Lease* NextToExpire();

  LifelineId OpenLifeline(const std::string& tenant, OnEnd on_end);
  bool IsOpen(const LifelineId& lifeline) const { return lifelines_.contains(lifeline); }

  // The lease no longer expires. The lifeline must be open.
  void Tie(Lease& lease, const LifelineId& lifeline);

  // The last few requests that were given up on an open lifeline before they had a lease.
  void MarkAbandoned(const LifelineId& lifeline, std::string request_id);
  bool IsAbandoned(const LifelineId& lifeline, const std::string& request_id) const;

  // Returns the leases that were tied to it, which the caller must remove.
  std::set<LeaseId> CloseLifeline(const LifelineId& lifeline);

  // Replaces the lease's tickets with one for each of `segments`.
  void IssueTickets(Lease& lease, size_t segments);
  const Ticket& IssueAnotherTicket(Lease& lease);

  struct Entitlement {
    Lease* lease;
    size_t segment;
  };

  // Uses a ticket up.
  std::optional<Entitlement> Redeem(const Ticket& ticket);

 private:
  struct Lifeline {
    OnEnd on_end;
    std::set<LeaseId> leases;
    std::vector<std::string> abandoned;
  };

  std::map<LeaseId, Lease> leases_;
  std::map<RequestId, Lease*> by_request_;
  std::set<std::pair<Time, LeaseId>> by_expiry_;
  std::map<Ticket, Entitlement> tickets_;
  std::map<LifelineId, Lifeline> lifelines_;
};

}  // namespace resident::server

#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <stop_token>
#include <vector>

#include "common/owned.h"
#include "server/catalog/demand.h"
#include "server/catalog/replica_event.h"
#include "server/catalog/shelf.h"
#include "server/model/content.h"

namespace resident::server {

// As in AcquireRequest.
struct LeaseTerms {
  std::optional<LifelineId> lifeline;
  std::optional<Duration> ttl;
  std::string request_id;
  Reader reader;
  std::string tenant;
};

// A lease as its reader is told of it.
struct Grant {
  struct Segment {
    std::string handle;
    uint64_t size;
  };

  LeaseId id;
  std::shared_ptr<const Version> version;
  Placement placement;
  std::optional<Duration> ttl;  // None with a lifeline.
  std::vector<Segment> segments;
  bool loader = false;
  std::optional<Receipt> receipt;
  bool complete = true;  // Until an early reader's is, it must not be given the receipt.
};

// Decides what is resident and who holds it. A replica stays while it has a lease, and while its
// content has a claim and it has neither been idle for too long nor had to make room.
//
// Thread-safe. Loading and freeing run on the caller's thread and outside the lock, so a call that
// frees memory has done so when it returns, and one that hangs holds up no other replica.
class Replicas {
 public:
  using LoadFunction = std::function<Result<std::shared_ptr<Allotment>>(LoadState&)>;

  // For an order that is met as soon as the load has its memory.
  struct Early {
    std::function<BlockOrder()> arrange;
    std::function<void(std::function<void()>)> detach;  // Runs the load on another thread.
  };

  // What a replica is wanted of, and how to make it if it is absent.
  struct Order {
    std::string name;
    std::shared_ptr<Content> content;
    Placement placement;
    LoadFunction load;  // Without one, the order fails unless the replica is resident.
    const Demand& demand;
    std::string owner;
    std::string key;
    std::optional<Early> early;  // `load` must then refer to nothing of the caller's.
  };

  // A lease that an earlier server gave.
  struct Return {
    const Receipt& receipt;
    std::shared_ptr<const Version> version;
    Placement placement;
    LifelineId lifeline;
    bool damaged;
    std::function<Result<std::unique_ptr<Allotment>>()> adopt;  // If no other reader came first.
  };

  using Claim = Owned<std::shared_ptr<Content>>;
  using Lifeline = Owned<LifelineId>;

  Replicas(Clock clock, Duration idle_timeout, ReplicaListener listener);

  // Sets a tenant's limits. It comes before any of its calls.
  void Enroll(const Tenant& tenant);

  // Drops the listener. No other call may be in progress.
  void FallSilent() { listener_ = {}; }

  // Keeps a content's replicas when they have no reader.
  Claim NewClaim(std::shared_ptr<Content> content, const Keeping& keeping);

  // Of simultaneous orders for one replica, one loads and the others share its outcome and lend it
  // their urgency. Each waits for room only until its own deadline.
  Status Load(const Order& order);
  Result<Grant> Acquire(const Order& order, std::shared_ptr<const Version> version,
                        const LeaseTerms& terms);

  // Tells early readers what the load in that place is filling.
  void Expose(const Content& content, const Placement& placement,
              const std::shared_ptr<const Allotment>& memory);

  // A lease on one particular resident replica, even a damaged one.
  Result<Grant> Join(const std::string& replica, std::shared_ptr<const Version> version,
                     const LeaseTerms& terms);

  // The memory of any resident replica, whole or with that cache, or null. Without a lease the
  // replica can still be evicted, and whoever wants its room waits until the result has gone.
  std::shared_ptr<const Allotment> Peek(const Content& content, uint64_t cache_bytes = 0) const;

  // Nobody gets the replica any more, and it is freed when its readers have left.
  void Condemn(const std::string& replica);

  // For `time` from now, an order for one of these contents, or of those given before, waits for
  // readers to bring it back.
  void Expect(std::set<std::string> content_ids, Duration time);
  bool IsExpected(const Content& content) const;
  bool expects_any() const;

  // That wait alone. Unless it `may_wait`, it fails with REPLICA_ABSENT in its place.
  Status AwaitReturn(const Content& content, const Placement& placement, bool may_wait,
                     const Patience& patience);

  // One at a time for each replica.
  Status TakeBack(const Return& returned);

  // Null if there is no such replica.
  std::shared_ptr<Content> ContentOf(const std::string& replica) const;

  // The lease that an earlier Acquire with these terms' request id took, if it still lasts.
  Result<std::optional<Grant>> Regrant(const std::string& name, const LeaseTerms& terms);

  // The loader role: a lease on a replica that counts as loading, and goes with the lease, until it
  // is published. It has no memory at first. `draft` is kept for as long as the role lasts.
  Result<Grant> Appoint(std::shared_ptr<const Version> version, const Placement& placement,
                        const std::string& key, std::shared_ptr<Draft> draft,
                        const LeaseTerms& terms);

  // Changes what a loader's lease holds, and gives it fresh tickets.
  Result<Grant> Revise(const LeaseId& id, std::shared_ptr<const Version> version,
                       std::shared_ptr<const Allotment> memory);

  // Makes a loader a reader of the version that `name` gives to its lease's content. That runs
  // outside the lock, and meanwhile the loader may die without taking the data with it.
  using Naming = std::function<Result<std::shared_ptr<const Version>>()>;
  Result<Grant> Publish(const LeaseId& id, const Naming& name);

  // The pledge then ends with the lease.
  void Attach(const LeaseId& id, std::shared_ptr<Pledge> pledge);

  // The same for a board, in place of any that the lease had. Returns its ticket.
  Result<Ticket> Attach(const LeaseId& id, std::shared_ptr<const Segment> board);

  // `loaded` is a loader's progress, or zero.
  Result<Grant> Renew(const LeaseId& id, std::optional<Duration> ttl, uint64_t loaded = 0);
  void Release(const LeaseId& id);

  // As resident.v1.Abandon, on an open lifeline.
  void Abandon(const std::string& request_id, const LifelineId& lifeline);

  struct Leased {
    std::shared_ptr<const Version> version;
    std::shared_ptr<const Allotment> memory;  // Null for a loader that has not allocated.
    Placement placement;
    std::shared_ptr<Draft> draft;  // Null for a reader.
    std::shared_ptr<const EarlyProgress> early;
  };
  Result<Leased> Find(const LeaseId& id);

  // The leases tied to a lifeline end when it is destroyed.
  Lifeline OpenLifeline(const std::string& tenant = "", Leases::OnEnd on_end = {});
  Status Tie(const LeaseId& id, const LifelineId& lifeline);

  // The segment that a ticket stands for. `connection` is the lifeline on which it was presented.
  Result<std::shared_ptr<const Segment>> Redeem(const Ticket& ticket, const LifelineId& connection);

  // As in EvictRequest, with a null `device` for every one. Returns the bytes freed.
  Result<uint64_t> Evict(const Version& version, const Device* device, HandleKind kind, bool force);

  // Evicts for a shortfall, if that can make it up. If not, and while the result lives, the end of
  // a lease does as soon as it can, before any reader can come back.
  Owned<uint64_t> Reclaim(const Shortfall& shortfall);

  // Ends the leases and frees the replicas whose time has come.
  void Expire();

  // Sleeps until Expire may have work, a replica has gone, or `limit`. False if stopped.
  bool AwaitWork(const std::stop_token& stop, Time limit);

  // These two are as the tenant `viewer` sees them. The operator sees all.
  std::vector<ReplicaReport> Report(const Content& content, const std::string& viewer = "") const;

  struct Summary {
    std::vector<ReplicaReport> replicas;
    size_t lease_count;
    uint64_t load_count;
  };
  Summary Summarize(const std::string& viewer = "") const;

  // Since when there has been no replica, or nothing while there is one.
  std::optional<Time> empty_since() const;

 private:
  class Lock;

  struct Tally {
    Tenant tenant;
    size_t leases = 0;
    size_t replicas = 0;
    uint64_t loads = 0;
  };

  // These are in replicas.cc, with the rest of a replica's life.
  std::shared_ptr<Replica> FindReplica(const Content& content, const Placement& placement) const;
  Result<std::shared_ptr<Replica>> MakeResident(Lock& lock, const Order& order);
  Status AwaitLoad(Lock& lock, Replica& replica, const Order& order);
  Result<std::shared_ptr<Replica>> LoadNew(Lock& lock, const Order& order);
  void Fill(Lock& lock, const std::shared_ptr<Replica>& replica, const LoadFunction& load);
  void Conclude(Lock& lock, const std::shared_ptr<Replica>& replica,
                Result<std::shared_ptr<Allotment>> memory);
  Status CheckMayShelve(const std::string& owner) const;
  std::shared_ptr<Replica> Shelve(Replica* made);
  void Discard(Lock& lock, const std::shared_ptr<Replica>& replica, ReplicaEvent::Kind why);
  void MakeUpShortfalls(Lock& lock);
  void Tell(Lock& lock, const Replica& replica, ReplicaEvent::Kind kind);
  void Review(Lock& lock, const Content& content);
  void WakeAt(Time time);

  // In replicas_returning.cc.
  bool MayStillReturn(const Content& content, const Placement& placement) const;
  Status WaitForReturn(Lock& lock, const Content& content, const Placement& placement,
                       const Patience& patience);

  // In replicas_leasing.cc.
  Status CheckMayLease(const std::string& tenant) const;
  Lease& AddLease(std::shared_ptr<const Version> version, const std::shared_ptr<Replica>& replica,
                  const LeaseTerms& terms, std::string id = RandomToken());
  Result<Lease*> FindLease(const LeaseId& id);
  Result<Lease*> FindRetried(const std::string& name, const LeaseTerms& terms);
  Grant Issue(Lease& lease, const LeaseTerms& terms);
  void StartTtl(Lease& lease);
  void End(Lock& lock, const LeaseId& id);

  const Clock clock_;
  const Duration idle_timeout_;
  ReplicaListener listener_;

  mutable std::mutex mutex_;
  std::condition_variable load_ended_;
  std::condition_variable_any rescheduled_;
  Shelves shelves_;
  std::list<Shortfall> shortfalls_;
  Leases leases_;
  std::map<std::string, std::shared_ptr<Replica>> by_id_;
  std::map<std::string, Tally> tallies_;
  std::set<std::string> expected_;
  Time expected_until_;
  Time emptied_;
  Time next_work_ = Time::max();
};

// Holds the mutex, and collects what must wait until it has let go.
class Replicas::Lock {
 public:
  explicit Lock(Replicas& replicas) : held(replicas.mutex_) {}

  ~Lock() {
    held.unlock();
    boards.clear();
    garbage.clear();
    drafts.clear();
    for (const Leases::OnEnd& notice : notices) notice();
  }

  std::unique_lock<std::mutex> held;
  std::vector<std::shared_ptr<const Segment>> boards;
  std::vector<std::shared_ptr<const Memory>> garbage;
  std::vector<std::shared_ptr<Draft>> drafts;  // The next loader starts once the memory is free.
  std::vector<Leases::OnEnd> notices;
};

}  // namespace resident::server

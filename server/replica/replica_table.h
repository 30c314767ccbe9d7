#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/owned.h"
#include "server/base/alarm.h"
#include "server/base/request_context.h"
#include "server/model/tenant.h"
#include "server/replica/replica.h"
#include "server/replica/replica_report.h"

namespace resident::server {

class ReplicaTable;

// Keeps a replica from being evicted. Destroying a reference may free the replica's memory, so do
// not destroy one under a Mutex. Move-only.
class ReplicaRef {
 public:
  explicit operator bool() const { return entry_.get().replica != nullptr; }

  // The replica as it is now. Do not keep the result for longer than the reference.
  ReplicaView View() const;

  // Another reference to the same replica, which belongs to no request and no reader.
  ReplicaRef Share() const;

  // Shows `holder` as a reader of the replica, in listings and in errors.
  void SetHolder(Holder holder) const;

 private:
  friend class ReplicaTable;

  struct Entry {
    ReplicaTable* table;
    std::shared_ptr<Replica> replica;
    std::list<Replica::Reference>::iterator position;
  };

  Replica& replica() const { return *entry_.get().replica; }

  Owned<Entry> entry_;
};

// Applies a RetentionPolicy to a content until it is destroyed.
using RetentionRef = Owned<ContentPtr>;

// All tenants' replicas. A replica stays while it has a reference. Without one it stays while its
// content is retained, until it has been idle for too long or is evicted.
//
// Finding a replica and taking a reference to it is one atomic step. The table neither loads nor
// allocates. It frees memory after it has released its mutex, on the thread whose call took away
// the last reason to keep it. So a free that hangs delays no other call. Thread-safe.
class ReplicaTable {
 public:
  // `alarm` is set for the time when FreeIdle has work, and when the table becomes empty.
  ReplicaTable(Clock clock, Duration idle_timeout, Alarm& alarm, ReplicaListener listener);

  RetentionRef Retain(ContentPtr content, RetentionPolicy policy);

  // Lookups. Each gives an empty result if there is no such replica.

  // The resident replica in that place.
  ReplicaRef FindResident(const Content& content, const Placement& placement);

  // A whole resident replica on another device, which a load into that place can copy. For a GPU
  // the host cache's is the best. The host cache itself can copy only what is all on a GPU.
  ReplicaRef FindSource(const Content& content, const Placement& target);

  // The resident or damaged replica with that id.
  ReplicaRef FindById(const std::string& id);

  // The memory of any whole resident replica. The result does not keep the replica from being
  // evicted, but whoever needs its memory waits until the result is destroyed.
  std::shared_ptr<const DeviceBuffer> PeekMemory(const Content& content) const;

  // The same for the resident replica with that id.
  std::shared_ptr<const DeviceBuffer> PeekMemory(const std::string& id) const;

  // Whether a replica is loading or resident in that place.
  bool Has(const Content& content, const Placement& placement) const;

  // Whether the content has a replica, or a request retains it.
  bool IsInUse(const Content& content) const;

  // Loading. A replica that is still loading when its last reference goes is abandoned.

  struct Joined {
    ReplicaRef replica;
    bool is_new;  // The caller must load it, and then call FinishLoad.
  };

  // Joins the replica that is loading or resident in that place, and raises its load's urgency to
  // the request's. If there is none it adds one, whose load `cancellation` can end. At the owner's
  // limit of replicas an idle one makes way, or else the call fails with TOO_MANY_REQUESTS.
  Result<Joined> JoinOrBegin(const ReplicaSpec& spec, const Tenant& owner,
                             const RequestContext& context, const CancellationSource& cancellation);

  // Records why the load is waiting for memory, or that it no longer is.
  void SetShortage(const ReplicaRef& loading, std::optional<Error> shortage);

  void SetMemory(const ReplicaRef& loading, std::shared_ptr<const DeviceBuffer> memory,
                 std::shared_ptr<CacheFiller> cache_filler = nullptr);

  // Changes the content of a replica that a client is writing.
  void SetContent(const ReplicaRef& loading, ContentPtr content);

  void FinishLoad(const ReplicaRef& loading, const Status& outcome);

  // Waits until the load has ended or, if `early`, has its memory. Fails with CANCELLED, or with
  // the load's shortage if the load is still waiting for memory at the request's deadline.
  Status AwaitLoad(const ReplicaRef& replica, const RequestContext& context, bool early);

  // Adds a complete replica that a reader has handed back, with the id that it had before.
  Result<ReplicaRef> Adopt(const std::string& id, const ReplicaSpec& spec, const Tenant& owner,
                           std::shared_ptr<const DeviceBuffer> memory, bool damaged);

  // Eviction.

  // No new request gets the replica, and it is freed when its readers have left.
  void MarkDamaged(const ReplicaRef& replica);

  struct Evicted {
    uint64_t bytes = 0;
    std::vector<LeaseId> lapsed_leases;  // The memory is free once the caller has released these.
  };

  // Evicts all the matching replicas, as EvictRequest describes, or none. Null means every device.
  Result<Evicted> Evict(const Version& version, const Device* device, HandleKind kind, bool force);

  // Ends the owner's loads whose callers have all left, for that name or for any if none is given.
  // Returns whether there were any.
  bool CancelUnattendedLoads(const std::string& owner, const std::optional<std::string>& name,
                             const Device* device = nullptr);

  // Frees all of the owner's idle replicas on the device, and returns their bytes.
  uint64_t EvictIdle(const std::string& owner, const Device& device);

  // A replica in the state kEvicting. Its memory is freed when the victim is destroyed.
  struct Victim {
    ReplicaRef replica;
    uint64_t bytes;
  };
  struct PendingEviction {
    const Device* device;
    EvictionGoal goal;
    std::vector<Victim> victims;
  };
  using EvictionRequest = Owned<std::list<PendingEviction>::iterator>;

  // A standing request, which chooses victims for `goal` as soon as the idle replicas are enough:
  // now, or at any time while the result lives. A replica that becomes idle is chosen before a
  // reader can take it again.
  EvictionRequest RequestEviction(const Device& device, const EvictionGoal& goal);
  std::vector<Victim> TakeVictims(const EvictionRequest& request);

  // Frees the owner's least recently used idle replica that only automatic names retain. Returns
  // its content's id, or nothing if there is none.
  std::optional<std::string> EvictOldestAutomatic(const std::string& owner);

  // Frees the replicas that have been idle for the idle timeout.
  void FreeIdle();

  // Reports, as the tenant `viewer` sees them. The operator, whose name is empty, sees everything.

  std::vector<ReplicaReport> Report(const Content& content, const std::string& viewer = "") const;
  std::vector<ReplicaReport> ReportAll(const std::string& viewer = "") const;

  // The number of leases, also on other tenants' replicas.
  size_t lease_count(const std::string& viewer = "") const;

  // The number of loads that have begun.
  uint64_t load_count(const std::string& viewer = "") const;

  // Since when there has been no replica, or nothing while there is one.
  std::optional<Time> empty_since() const;

 private:
  friend class ReplicaRef;
  class Cleanup;
  using ReplicaPtr = std::shared_ptr<Replica>;

  struct OwnerIndex {
    size_t replica_count = 0;
    uint64_t load_count = 0;
    std::set<Replica*> loading;
    std::set<std::pair<Time, std::string>> idle;  // Ids, from the least recently used.
  };

  const ReplicaSet& SetOf(const Content& content) const REQUIRES(mutex_);
  ReplicaRef NewRef(const ReplicaPtr& replica, std::optional<CancellationToken> waiter = {})
      REQUIRES(mutex_);
  void Release(const ReplicaRef::Entry& entry);
  Result<ReplicaPtr> Insert(std::string id, const ReplicaSpec& spec, const Tenant& owner,
                            const Urgency& urgency, Cleanup& cleanup) REQUIRES(mutex_);
  void ApplyRetention(const Content& content, Cleanup& cleanup) REQUIRES(mutex_);
  std::optional<ReplicaEvent::Kind> CauseToFree(const ReplicaSet& set,
                                                const Replica& replica) const;
  const EvictionCandidate* FirstCandidateOf(const std::string& owner) REQUIRES(mutex_);
  void AddToIdle(Replica& replica, int32_t priority) REQUIRES(mutex_);
  void RemoveFromIdle(Replica& replica) REQUIRES(mutex_);
  void RemoveFromSet(const Replica& replica) REQUIRES(mutex_);
  void BeginEviction(ReplicaPtr replica, ReplicaEvent::Kind cause, Cleanup& cleanup)
      REQUIRES(mutex_);
  void ChoosePendingVictims(Cleanup& cleanup) REQUIRES(mutex_);

  const Clock clock_;
  const Duration idle_timeout_;
  Alarm& alarm_;
  const ReplicaListener listener_;

  mutable Mutex mutex_;
  std::map<std::string, ReplicaPtr> by_id_ GUARDED_BY(mutex_);
  std::map<const Content*, ReplicaSet> sets_ GUARDED_BY(mutex_);
  std::map<std::string, OwnerIndex> owners_ GUARDED_BY(mutex_);
  std::map<const Device*, EvictionCandidates> candidates_ GUARDED_BY(mutex_);
  std::list<PendingEviction> pending_evictions_ GUARDED_BY(mutex_);
  Time emptied_ GUARDED_BY(mutex_);
};

// Collects the work that must wait until the table's mutex is released, and does it when it is
// destroyed. Declare it before the lock.
class ReplicaTable::Cleanup {
 public:
  explicit Cleanup(const ReplicaTable& table) : table_(table) {}
  ~Cleanup();

  void Emit(const Replica& replica, ReplicaEvent::Kind kind);
  void CancelLoad(const Replica& replica) { loads_.push_back(replica.load_cancellation); }

  // Frees an evicting replica that has no reference left.
  void Free(const ReplicaPtr& replica);

 private:
  const ReplicaTable& table_;
  std::vector<CancellationSource> loads_;
  std::vector<ReplicaView> freed_;
  std::vector<ReplicaEvent> events_;
};

}  // namespace resident::server

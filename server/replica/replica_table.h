#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/owned.h"
#include "server/base/alarm.h"
#include "server/base/request_context.h"
#include "server/model/tenant.h"
#include "server/replica/part_index.h"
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
  ReplicaRef FindResident(const Content& content, const Placement& placement,
                          const WantedArrangement& wanted = {});

  // A whole resident replica that a load into that place can copy: one on another device, or one
  // there with another arrangement. The best has the wanted arrangement and, for a GPU, is in the
  // host cache. The host cache itself can copy only what is all on a GPU, as it is arranged there.
  ReplicaRef FindSource(const Content& content, const Placement& target,
                        const WantedArrangement& wanted = {});

  // The resident or damaged replica with that id.
  ReplicaRef FindById(const std::string& id);

  // The memory of any whole resident replica. The result does not keep the replica from being
  // evicted, but whoever needs its memory waits until the result is destroyed.
  std::shared_ptr<const DeviceBuffer> PeekMemory(const Content& content) const;

  // The same for the resident replica with that id.
  std::optional<ReplicaView> Peek(const std::string& id) const;

  // The same for the part with that id, if a GPU can copy it to `target` by itself.
  BufferPtr PeekPart(const std::string& id, const Device& target) const;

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

  // Gives the replica its memory, in place of any earlier memory and of the parts that it holds.
  // Returns false, and changes nothing, if an early reader may have the earlier memory.
  bool SetMemory(const ReplicaRef& loading, Composition composition,
                 std::shared_ptr<CacheFiller> cache_filler = nullptr);

  // Changes the content of a replica that a client is writing.
  void SetContent(const ReplicaRef& loading, ContentPtr content);

  void FinishLoad(const ReplicaRef& loading, const Status& outcome);

  // Waits until the load has ended or, if `early`, has its memory. Fails with CANCELLED, or with
  // the load's shortage if the load is still waiting for memory at the request's deadline.
  Status AwaitLoad(const ReplicaRef& replica, const RequestContext& context, bool early);

  // Adds a complete replica that a reader has handed back, with the id that it had before. It uses
  // the parts that other readers have handed back already, in place of its own with the same ids.
  Result<ReplicaRef> Adopt(const std::string& id, const ReplicaSpec& spec, const Tenant& owner,
                           Composition composition, bool damaged);

  // Sharing parts.

  // Keeps the parts in the load's place that have the origins of the `wanted` ones from being
  // freed, in place of any that it held before. Returns them, or else a part without a buffer.
  std::vector<Part> HoldParts(const ReplicaRef& loading, std::span<const Part> wanted);

  // Holds a part that the load has made, besides those.
  void HoldNewPart(const ReplicaRef& loading, const Part& part);

  // The sizes of those parts of a replica that the host cache does not have yet.
  uint64_t BytesMissingIn(const Device& host_cache, const ReplicaRef& source) const;

  // The resident replicas that use the part with that id.
  std::vector<ReplicaRef> FindUsers(const std::string& part_id);

  // A load that copies another replica takes over that one's audience.
  void SetAudience(const ReplicaRef& loading, std::string audience);

  // Keeps `listing` until the replica is freed.
  void SetListing(const ReplicaRef& replica, std::shared_ptr<void> listing);

  // Loads that may have bytes in common take turns, so that the later ones can borrow. This waits
  // for the owner's loads that have taken the same turn, and lends them its urgency. It does not
  // wait for one that lacks memory, or has made no progress for `patience`.
  void AwaitTurn(const ReplicaRef& loading, const std::string& turn, Duration patience,
                 const CancellationToken& token);

  // Prepares the content's replicas for a reader from `audience`. Those of another audience are
  // retired if they share memory, and otherwise never will.
  void Confine(const Content& content, const std::string& audience);

  // Eviction.

  // No new request gets the replica, or any that uses one of the parts with these ids. Each is
  // freed when its readers have left.
  void MarkDamaged(const ReplicaRef& replica, const std::set<std::string>& part_ids = {});

  struct Evicted {
    uint64_t bytes = 0;
    std::vector<LeaseId> lapsed_leases;  // The memory is free once the caller has released these.
  };

  // Evicts all the matching replicas, as EvictRequest describes, or none. Null means every device.
  Result<Evicted> Evict(const Version& version, const Device* device, HandleKind kind, bool force);

  // Frees the resident replica in that place, even if it is pinned, unless something refers to it.
  bool EvictIfUnused(const Content& content, const Placement& placement);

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
  uint64_t BeginEviction(ReplicaPtr replica, ReplicaEvent::Kind cause, Cleanup& cleanup)
      REQUIRES(mutex_);
  void UseParts(Replica& replica, std::vector<Part> parts, Cleanup& cleanup) REQUIRES(mutex_);
  const Part* FindEqualPart(const Part& wanted, const Device& device, const Replica& user) const
      REQUIRES(mutex_);
  std::vector<PartUse> PartUsesOf(const Replica& replica, const Device* device) const
      REQUIRES(mutex_);
  void ChoosePendingVictims(Cleanup& cleanup) REQUIRES(mutex_);

  const Clock clock_;
  const Duration idle_timeout_;
  Alarm& alarm_;
  const ReplicaListener listener_;

  mutable Mutex mutex_;
  std::map<std::string, ReplicaPtr> by_id_ GUARDED_BY(mutex_);
  std::map<const Content*, ReplicaSet> sets_ GUARDED_BY(mutex_);
  PartIndex parts_ GUARDED_BY(mutex_);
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

  // Drops a reference to memory, which may be its last.
  void Drop(std::shared_ptr<const void> memory) { dropped_.push_back(std::move(memory)); }

  // Frees an evicting replica that has no reference left.
  void Free(const ReplicaPtr& replica);

 private:
  const ReplicaTable& table_;
  std::vector<CancellationSource> loads_;
  std::vector<ReplicaView> freed_;
  std::vector<std::shared_ptr<const void>> dropped_;
  std::vector<ReplicaEvent> events_;
};

}  // namespace resident::server

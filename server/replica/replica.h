// A replica is one content's bytes in one place. These are its parts, which ReplicaTable guards.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/base/mutex.h"
#include "server/device/device.h"
#include "server/loader/load_state.h"
#include "server/model/content.h"
#include "server/model/placement.h"
#include "server/model/receipt.h"
#include "server/replica/composition.h"
#include "server/replica/eviction_policy.h"
#include "server/replica/replica_event.h"

namespace resident::server {

//   kLoading ──► kResident ──► kDamaged
//      │             │            │
//      ▼             ▼            ▼
//   kFailed ─────► kEvicting ◄────┘      A load that nobody waits for can be evicted too.
enum class ReplicaState {
  kLoading,   // The server or a client is writing it. Requests for it wait.
  kResident,  // It is complete. Requests for it get it.
  kDamaged,   // Its readers keep it, and new requests load another.
  kFailed,    // Its load failed. Early readers keep what has arrived.
  kEvicting,  // Nothing finds it any more, and it is freed when its last reference goes.
};

// What keeps filling a paged dataset's cache. It is destroyed before the cache's memory.
class CacheFiller {
 public:
  virtual ~CacheFiller() = default;

  // Neither function may block.
  virtual uint64_t paged_in_bytes() const = 0;
  virtual bool has_failed() const = 0;
};

// What a replica is of, and where.
struct ReplicaSpec {
  std::string owner;  // The tenant that it is charged to.
  std::string name;   // The name that it was loaded for. Other names may share it.
  std::string key;    // The key under which a client built it, if any.
  ContentPtr content;
  Placement placement;
  uint64_t size;  // The content's size, or the cache's.
  WantedArrangement arrangement = Arrangement();

  // Stands for the tenants that may see the content. A reader can reach all of a part, so replicas
  // share one only if their audiences are equal. A replica without an audience shares none.
  std::string audience;

  std::shared_ptr<const Reader> loaded_for;  // Null if the request did not name its process.
};

// The part of a replica that those who refer to it can read.
struct ReplicaView {
  // Whether it has the arrangement or, before it has memory, may get it.
  bool Fits(const WantedArrangement& wanted) const;
  bool is_canonical() const { return Fits(Arrangement()); }

  std::string id;
  ReplicaSpec spec;
  ReplicaState state = ReplicaState::kLoading;
  bool is_retired = false;  // Its audience has changed, so no new request gets it.
  BufferPtr memory;         // Null until the load has allocated it.
  std::shared_ptr<const Composition> composition;  // What `memory` is made of.
  std::shared_ptr<CacheFiller> cache_filler;       // Null unless it is a cache.
  std::shared_ptr<LoadState> load;
  std::optional<Error> failure;  // Why the load failed.
};

// The reader on whose behalf a reference is held.
struct Holder {
  LeaseId lease;  // Its text is empty while the server itself reads for a tenant.
  Reader reader;
  std::string process;  // Equal for the leases of one process, as far as the server can tell.
  bool expires = false;
  bool lapsed = false;
  bool has_promise = false;
};

struct Replica : ReplicaView {
  struct Reference {
    std::optional<Holder> holder;
    std::optional<CancellationToken> waiter;  // The token of the request that took the reference.
  };

  // Whether it is loading for callers who have all left.
  bool IsUnattendedLoad() const;

  bool HasHolder() const;

  std::list<Reference> references;
  std::vector<Part> used_parts;   // Those of its composition, and those that its load may borrow.
  bool has_damaged_part = false;  // A part that it has borrowed was condemned during its load.
  std::shared_ptr<void> listing;  // Its entry in the LenderIndex.
  std::set<std::string> turns;    // See ReplicaTable::AwaitTurn.
  CancellationSource load_cancellation;
  std::optional<Error> shortage;  // Why its load cannot begin, while that waits for memory.
  CondVar changed;
  Time begun;
  Time last_used;
  std::optional<EvictionCandidate> candidate;  // Its key in the table's indexes, while it is idle.
  ReplicaEvent::Kind eviction_cause{};
  std::optional<Requester> displaced_by;
};

// Whether a GPU can copy between the two places by itself: one is the host cache, and the other is
// all on a GPU.
bool IsDirectCopy(const Placement& from, const Placement& to);

// Fails with REPLICA_IN_USE, and says who uses it. `name` is the name that the caller gave.
Status CheckEvictable(const Replica& replica, const std::string& name, bool force);

// How a name or a request keeps a content's replicas while they have no reader.
struct RetentionPolicy {
  bool pinned = false;  // Only an Evict call frees them.
  int32_t priority = 0;
  std::vector<Placement> preloaded;  // Not even an Evict call frees the replicas in these places.
  // The pin is on caches of this size, or else on whole copies. It is always on spilled replicas.
  uint64_t cache_bytes = 0;
  bool is_automatic = false;  // It is an automatic name's, which goes with the replicas.
  bool is_request = false;    // It is a request's, which is about to name or load them.
};

// A content's replicas, and the policies that keep them, of which the strongest counts.
struct ReplicaSet {
  // The replica that new requests get in that place, or null. A reader that returns late after a
  // restart may have brought a second one. A resident canonical one comes first, since it suits
  // all.
  std::shared_ptr<Replica> Find(const Placement& placement,
                                const WantedArrangement& wanted = {}) const;

  bool IsPreloaded(const Placement& placement) const;
  bool IsPinnedOrPreloaded(const Placement& placement) const;
  int32_t priority() const;

  std::list<RetentionPolicy> policies;
  std::vector<std::shared_ptr<Replica>> replicas;
};

}  // namespace resident::server

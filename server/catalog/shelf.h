#pragma once

#include <map>
#include <memory>
#include <vector>

#include "server/catalog/replica.h"

namespace resident::server {

// How a claim on a content keeps its replicas when they have no reader.
struct Keeping {
  bool pinned = false;  // They go only on request.
  int32_t priority = 0;
  std::vector<Placement> preloaded;  // Those in these places do not even then.
  uint64_t cache_bytes = 0;  // The pin is on caches of this size, or with zero on whole copies.

  bool operator==(const Keeping&) const = default;
};

// A content's replicas, and the claims on them, of which the strongest counts.
struct Shelf {
  // The one that readers get there, or null. A reader that comes back late may bring a second.
  std::shared_ptr<Replica> Find(const Placement& placement) const;

  bool IsPreloaded(const Replica& replica) const;
  bool IsPinned(const Replica& replica) const;  // Or preloaded.

  std::vector<Keeping> claims;
  std::vector<std::shared_ptr<Replica>> replicas;
};

using Shelves = std::map<const Content*, Shelf>;

// Bytes that are to be freed on a device.
struct Shortfall {
  std::string owner;  // Only this tenant's replicas may go.
  const Device* device;
  uint64_t bytes;
  int32_t ceiling;  // The highest priority that may go for them.
  uint64_t* freed;  // Counts what does.
};

// The replicas to evict: of those that are neither leased, loading nor pinned, the lowest priority
// and then the least recently used first. None if all of them would not be enough.
std::vector<std::shared_ptr<Replica>> VictimsFor(const Shortfall& shortfall,
                                                 const Shelves& shelves);

}  // namespace resident::server

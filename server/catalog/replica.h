#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/catalog/allotment.h"
#include "server/catalog/leases.h"
#include "server/device/devices.h"
#include "server/store/receipt_signer.h"

namespace resident::server {

// One content in one place. Only Replicas touches it, under its lock.
struct Replica {
  const std::string id = RandomToken();
  const std::string owner;  // The tenant that it is charged to.
  const std::string name;
  const std::string key;
  const std::shared_ptr<Content> content;
  const Placement placement;
  LoadState errand;

  Time begun;
  bool drafted = false;      // A client loads it, and it goes with that client,
  bool being_named = false;  // unless its name is on the way to the store.
  bool loading = true;
  bool damaged = false;
  std::optional<Error> failure;
  std::shared_ptr<const Allotment> memory;  // Null before the load ends, and once it is discarded.
  std::set<const Lease*> leases;
  Time last_used;

  // What the load is filling. An early reader makes it `memory`.
  std::weak_ptr<const Allotment> filling;

  uint64_t size() const;
};

struct ReplicaReport {
  struct Holder {
    Reader reader;
    bool lapsed;
  };

  std::string id;
  std::string owner;
  std::string name;  // The one that it was loaded for.
  std::string key;   // Of a cache entry that a client loaded.
  Placement placement;
  uint64_t size;
  std::optional<uint64_t> loaded;  // The bytes so far, while it is loading.
  bool waiting;                    // For room to load in.
  bool pinned;
  bool damaged;
  uint64_t allocated;  // With padding.
  size_t lease_count;
  std::vector<Holder> holders;  // The first few.
  uint64_t paged_in;
};

// With the leases of the tenant `viewer`, or for the operator with all.
ReplicaReport ReportOf(const Replica& replica, bool pinned, const std::string& viewer);

// Nothing for a lease that cannot be handed back: a loader's, or one of CUDA_IPC memory or a cache.
std::optional<Receipt> ReceiptOf(const Lease& lease);

// The sums over a device's replicas. The first two are bytes, as in resident.v1.Device.
struct Usage {
  uint64_t resident = 0;
  uint64_t saved = 0;
  size_t leases = 0;
  size_t loads = 0;
  size_t damaged = 0;
};

Usage UsageOf(const Device& device, const std::vector<ReplicaReport>& replicas);

// Fails with REPLICA_IN_USE, and says by whom. `name` is the one that the caller used.
Status CheckEvictable(const Replica& replica, const std::string& name, bool force);

}  // namespace resident::server

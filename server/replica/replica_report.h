// What listings, metrics and error messages show of replicas.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/replica/part_index.h"
#include "server/replica/replica.h"

namespace resident::server {

// Another replica that uses some of the same memory.
struct Sharer {
  std::string name;  // The name that it was loaded for.
  std::string content_id;
  uint64_t bytes;
};

struct ReplicaReport {
  bool is_idle() const { return !loaded && !pinned && lease_count == 0; }
  uint64_t shared_bytes() const;

  std::string id;
  std::string owner;
  std::string name;
  std::string key;
  Placement placement;
  uint64_t size;
  std::optional<uint64_t> loaded;  // The bytes that have arrived, while it is loading.
  bool waiting;                    // Its load waits for memory.
  bool pinned;
  bool damaged;
  uint64_t allocated;  // The size with its padding.
  size_t lease_count;
  std::vector<Holder> holders;  // Only the first few are listed.
  uint64_t paged_in;
  bool is_rearranged;
  std::vector<PartUse> shared_parts;
  std::vector<Sharer> sharers;  // Only the first few are listed.
  std::string content_id;
  size_t process_count;  // The processes that hold the leases.
  Duration idle_time;
};

// Appends a report with the leases of the tenant `viewer`, or with all leases for the operator. A
// failed load is reported only while it has early readers.
void AppendReport(const Replica& replica, const ReplicaSet& set, const PartIndex& parts,
                  const std::string& viewer, Time now, std::vector<ReplicaReport>& reports);

// Sums over replicas. The first three are bytes, in which shared memory counts once.
struct ReplicaTotals {
  uint64_t resident = 0;
  uint64_t idle = 0;
  uint64_t saved = 0;
  size_t leases = 0;
  size_t loads = 0;
  size_t damaged = 0;
};

// The totals of the replicas on `device`. Null means every device except the host cache.
ReplicaTotals TotalsOf(const std::vector<ReplicaReport>& replicas, const Device* device = nullptr);

// As resident.v1.Device.net_saved_bytes, for the replicas on `device` that `counts` accepts.
uint64_t NetSavedBytes(const std::vector<ReplicaReport>& replicas, const Device& device,
                       const std::function<bool(const ReplicaReport&)>& counts);

}  // namespace resident::server

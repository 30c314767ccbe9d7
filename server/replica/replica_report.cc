#include "server/replica/replica_report.h"

#include <algorithm>

namespace resident::server {

void AppendReport(const Replica& replica, const ReplicaSet& set, const std::string& viewer,
                  std::vector<ReplicaReport>& reports) {
  constexpr size_t kMaxListedHolders = 64;
  const auto& [owner, name, key, content, placement, size] = replica.spec;
  const bool is_loading = replica.state == ReplicaState::kLoading;
  ReplicaReport report{replica.id, owner, name, key, placement, size};
  report.waiting = replica.shortage.has_value();
  report.pinned = set.IsPinnedOrPreloaded(placement);
  report.damaged = !is_loading && replica.state != ReplicaState::kResident;
  if (is_loading) report.loaded = replica.load->loaded;
  if (replica.cache_filler) {
    report.paged_in = replica.cache_filler->paged_in_bytes();
    report.damaged |= replica.cache_filler->has_failed();
  }

  const bool has_holder = replica.HasHolder();
  for (const auto& [holder, waiter] : replica.references) {
    if (!holder || (!viewer.empty() && holder->lease.tenant != viewer)) continue;
    if (report.lease_count++ < kMaxListedHolders) report.holders.push_back(*holder);
  }
  if (replica.memory && (has_holder || !is_loading)) {
    report.allocated = replica.memory->footprint();
  }
  if (has_holder || replica.state != ReplicaState::kFailed) reports.push_back(std::move(report));
}

ReplicaTotals TotalsOf(const std::vector<ReplicaReport>& replicas, const Device* device) {
  ReplicaTotals totals;
  for (const ReplicaReport& replica : replicas) {
    const Placement& placement = replica.placement;
    const Device* counted = device ? device : placement.device;
    if (!device && counted->is_host_cache()) continue;
    const uint64_t bytes = placement.BytesOn(counted, replica.allocated);
    totals.resident += bytes;
    totals.idle += replica.is_idle() ? bytes : 0;
    totals.saved +=
        (std::max<size_t>(replica.lease_count, 1) - 1) * placement.BytesOn(counted, replica.size);
    if (counted != placement.device) continue;
    totals.leases += replica.lease_count;
    totals.damaged += replica.damaged;
    totals.loads += replica.loaded.has_value();
  }
  return totals;
}

}  // namespace resident::server

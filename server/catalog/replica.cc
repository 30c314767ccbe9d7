#include "server/catalog/replica.h"

#include <algorithm>
#include <ranges>

namespace resident::server {

ReplicaReport ReportOf(const Replica& replica, bool pinned) {
  constexpr size_t kMaxReportedHolders = 64;
  ReplicaReport report{.id = replica.id,
                       .name = replica.name,
                       .key = replica.key,
                       .placement = replica.placement,
                       .size = replica.content->layout().size,
                       .waiting = replica.errand.obstacle().has_value(),
                       .pinned = pinned,
                       .lease_count = replica.leases.size()};
  if (replica.loading) report.loaded = replica.errand.loaded;
  if (replica.memory) report.allocated = TotalSize(replica.memory->segments());
  for (const Lease* lease : replica.leases | std::views::take(kMaxReportedHolders)) {
    report.holders.push_back({lease->reader, lease->lapsed});
  }
  return report;
}

Usage UsageOf(const Device& device, const std::vector<ReplicaReport>& replicas) {
  Usage usage;
  for (const ReplicaReport& replica : replicas) {
    if (replica.placement.device != &device) continue;
    usage.resident += replica.allocated;
    usage.saved += (std::max<size_t>(replica.lease_count, 1) - 1) * replica.size;
    usage.leases += replica.lease_count;
    usage.loads += replica.loaded.has_value();
  }
  return usage;
}

Status CheckEvictable(const Replica& replica, const std::string& name, bool force) {
  const auto refuse = [&](const auto&... why) {
    return Fail(kReplicaInUse, "cannot evict ", Quote(name), " from ",
                replica.placement.device->id().text, ": ", why...);
  };
  if (replica.loading) return refuse("it is loading. Try again when that is done.");
  for (const Lease* lease : replica.leases) {
    if (lease->lapsed) continue;
    const auto& [pid, program] = lease->reader;
    return refuse(
        "it has ", Count(replica.leases.size(), "reader"),
        pid ? Cat(", such as ", Quote(program), " (pid ", pid, ")") : "",
        lease->expiry ? ". Release that lease, or wait until it expires." : ". Stop them first.");
  }
  if (!replica.leases.empty() && !force) {
    return refuse("a cuda-ipc reader let its lease lapse, and may still have it mapped. ",
                  "If that reader is gone, force the eviction.");
  }
  return {};
}

}  // namespace resident::server

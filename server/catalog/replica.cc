#include "server/catalog/replica.h"

#include <algorithm>

#include "server/paging/pager.h"

namespace resident::server {

uint64_t Replica::size() const {
  const uint64_t whole = content->layout().size;
  return placement.cache_bytes ? CacheShape::Of(whole, placement.cache_bytes).size() : whole;
}

ReplicaReport ReportOf(const Replica& replica, bool pinned, const std::string& viewer) {
  constexpr size_t kMaxReportedHolders = 64;
  ReplicaReport report{.id = replica.id,
                       .owner = replica.owner,
                       .name = replica.name,
                       .key = replica.key,
                       .placement = replica.placement,
                       .size = replica.size(),
                       .waiting = replica.errand.shortage().has_value(),
                       .pinned = pinned,
                       .damaged = replica.damaged};
  if (replica.loading) report.loaded = replica.errand.loaded;
  if (replica.memory) report.allocated = TotalSize(replica.memory->segments());
  if (const Pager* pager = replica.memory ? replica.memory->pager() : nullptr) {
    report.paged_in = pager->paged_in_bytes();
    report.damaged |= pager->failure().has_value();
  }
  for (const Lease* lease : replica.leases) {
    if (!viewer.empty() && lease->id.tenant != viewer) continue;
    if (report.lease_count++ >= kMaxReportedHolders) continue;
    report.holders.push_back({lease->reader, lease->lapsed});
  }
  return report;
}

std::optional<Receipt> ReceiptOf(const Lease& lease) {
  const Replica& replica = *lease.replica;
  const auto& [device, kind, cache_bytes] = replica.placement;
  if (lease.draft || kind == HandleKind::kCudaIpc || cache_bytes) return std::nullopt;
  return Receipt{.lease = lease.id,
                 .request_id = lease.request_id,
                 .reader = lease.reader,
                 .owner = replica.owner,
                 .name = lease.version->name,
                 .version = lease.version->number,
                 .content = replica.content->id(),
                 .size = replica.content->layout().size,
                 .replica = replica.id,
                 .device = device->id(),
                 .kind = kind,
                 .footprint = TotalSize(replica.memory->segments()),
                 .segment_size = replica.memory->segments().front().size,
                 .identity = std::string(replica.memory->identity())};
}

Usage UsageOf(const Device& device, const std::vector<ReplicaReport>& replicas) {
  Usage usage;
  for (const ReplicaReport& replica : replicas) {
    if (replica.placement.device != &device) continue;
    usage.resident += replica.allocated;
    usage.saved += (std::max<size_t>(replica.lease_count, 1) - 1) * replica.size;
    usage.leases += replica.lease_count;
    usage.damaged += replica.damaged;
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

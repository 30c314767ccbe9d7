#include "server/replica/replica_report.h"

#include <algorithm>
#include <map>

namespace resident::server {
namespace {

void AddSharing(const Replica& replica, const PartIndex& parts, ReplicaReport& report) {
  constexpr size_t kMaxListedSharers = 16;
  std::map<const Replica*, uint64_t> sharers;
  for (const Part& part : replica.composition->parts) {
    const std::set<Replica*>& users = parts.Find(part.id)->users;
    if (users.size() == 1) continue;
    const uint64_t bytes = part.buffer->footprint();
    report.shared_parts.push_back({part.buffer.get(), bytes, users.size()});
    for (Replica* user : users) {
      if (sharers.size() == kMaxListedSharers) break;
      if (user != &replica) sharers.emplace(user, 0);
    }
  }
  for (auto& [other, bytes] : sharers) {
    for (const Part& part : other->used_parts) {
      if (std::ranges::contains(replica.composition->parts, part.id, &Part::id)) {
        bytes += part.buffer->footprint();
      }
    }
    report.sharers.push_back({other->spec.name, other->spec.content->id(), bytes});
  }
  std::ranges::sort(report.sharers, {}, &Sharer::name);
}

}  // namespace

uint64_t ReplicaReport::shared_bytes() const {
  uint64_t bytes = 0;
  for (const PartUse& use : shared_parts) bytes += use.bytes;
  return bytes;
}

void AppendReport(const Replica& replica, const ReplicaSet& set, const PartIndex& parts,
                  const std::string& viewer, Time now, std::vector<ReplicaReport>& reports) {
  constexpr size_t kMaxListedHolders = 64;
  const auto& [owner, name, key, content, placement, size, arrangement, audience, loaded_for] =
      replica.spec;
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

  report.content_id = content->id();
  if (replica.references.empty()) report.idle_time = now - replica.last_used;

  const bool has_holder = replica.HasHolder();
  std::set<std::string_view> processes;
  for (const auto& [holder, waiter] : replica.references) {
    if (!holder || (!viewer.empty() && holder->lease.tenant != viewer)) continue;
    if (report.lease_count++ < kMaxListedHolders) report.holders.push_back(*holder);
    if (!holder->process.empty()) processes.insert(holder->process);
  }
  report.process_count = processes.size();
  if (replica.memory && (has_holder || !is_loading)) {
    report.allocated = replica.memory->footprint();
    report.is_rearranged = !replica.is_canonical();
    AddSharing(replica, parts, report);
  }
  if (has_holder || replica.state != ReplicaState::kFailed) reports.push_back(std::move(report));
}

ReplicaTotals TotalsOf(const std::vector<ReplicaReport>& replicas, const Device* device) {
  ReplicaTotals totals;
  std::map<const void*, size_t> idle_users;  // By shared part.
  int64_t saved_by_parts = 0;
  for (const ReplicaReport& replica : replicas) {
    const Placement& placement = replica.placement;
    const Device* counted = device ? device : placement.device;
    if (!device && counted->is_host_cache()) continue;
    const uint64_t bytes = placement.BytesOn(counted, replica.allocated - replica.shared_bytes());
    totals.resident += bytes;
    totals.idle += replica.is_idle() ? bytes : 0;
    totals.saved +=
        (std::max<size_t>(replica.lease_count, 1) - 1) * placement.BytesOn(counted, replica.size);
    if (counted != placement.device) continue;
    if (!replica.shared_parts.empty()) saved_by_parts += counted->Footprint(replica.size) - bytes;
    for (const PartUse& use : replica.shared_parts) {
      const auto [idle, is_first] = idle_users.try_emplace(use.part);
      totals.resident += is_first ? use.bytes : 0;
      saved_by_parts -= is_first ? use.bytes : 0;
      if (replica.is_idle() && ++idle->second == use.users) totals.idle += use.bytes;
    }
    totals.leases += replica.lease_count;
    totals.damaged += replica.damaged;
    totals.loads += replica.loaded.has_value();
  }
  totals.saved += std::max<int64_t>(saved_by_parts, 0);
  return totals;
}

uint64_t NetSavedBytes(const std::vector<ReplicaReport>& replicas, const Device& device,
                       const std::function<bool(const ReplicaReport&)>& counts) {
  uint64_t private_copies = 0;
  uint64_t used = 0;
  std::set<const void*> counted_parts;
  for (const ReplicaReport& replica : replicas) {
    const Placement& placement = replica.placement;
    if (placement.device != &device || replica.process_count == 0 || !counts(replica)) continue;
    const uint64_t size = placement.BytesOn(&device, replica.size);
    private_copies += replica.process_count * size;
    // A private copy would have the same padding as a plain replica.
    used += replica.shared_parts.empty() && !replica.is_rearranged
                ? size
                : replica.allocated - replica.shared_bytes();
    for (const PartUse& use : replica.shared_parts) {
      if (counted_parts.insert(use.part).second) used += use.bytes;
    }
  }
  return private_copies - std::min(private_copies, used);
}

}  // namespace resident::server

#include "server/service/verify.h"

#include <set>

#include "server/service/prefetch.h"
#include "server/service/read.h"

namespace resident::server {
namespace {

// Returns the ids of the parts that have a damaged block.
std::set<std::string> CompareDigests(const Digest& found, const Content& content,
                                     const Composition& composition, Verdict& verdict) {
  std::set<std::string> part_ids;
  const Digest* expected = content.digest();
  for (size_t block = 0; block < found.size(); ++block) {
    const uint64_t size = std::min(kBlockSize, content.layout().size - (block * kBlockSize));
    if (!expected || expected->at(block) == Hash()) {
      verdict.unchecked_bytes += size;
    } else if (expected->at(block) != found[block]) {
      if (verdict.damaged_bytes == 0) verdict.first_damaged_offset = block * kBlockSize;
      verdict.damaged_bytes += size;
      verdict.replica.damaged = true;
      for (const auto& run : composition.arrangement.RunsOf({block * kBlockSize, size})) {
        part_ids.insert(composition.parts[composition.Locate(run.position).first].id);
      }
    }
  }
  return part_ids;
}

// Fills in the verdict. Returns false if the replica is still loading, or has gone. A damaged
// replica that has no reader is free on return.
Result<bool> Examine(TenantService& service, const Version& version, Verdict& verdict,
                     const CancellationToken& token) {
  const ReplicaRef replica = service.node.replicas.FindById(verdict.replica.id);
  if (!replica) return false;
  ShowServerAsReader(replica, service.tenant);
  Content& content = *version.content;
  ASSIGN_OR_RETURN(const Digest found,
                   replica.View().memory->ComputeDigest(content.layout().size, token));
  const std::set<std::string> part_ids =
      CompareDigests(found, content, *replica.View().composition, verdict);

  MetadataStore& store = *service.OwnerOf(version.name).store;
  if (verdict.replica.damaged) {
    service.node.replicas.MarkDamaged(replica, part_ids);
    RETURN_IF_ERROR(store.MarkDamaged(verdict.replica.id));
    for (const std::string& id : part_ids) RETURN_IF_ERROR(store.MarkDamaged(id));
  } else {
    content.ConfirmDigest(found);
    RETURN_IF_ERROR(store.PutDigest(content));
  }
  return true;
}

}  // namespace

Result<std::vector<Verdict>> Verify(TenantService& service, const VerifyCommand& command,
                                    const CancellationToken& token) {
  NodeState& node = service.node;
  ASSIGN_OR_RETURN(const DatasetPtr dataset, service.Find(command.name));
  ASSIGN_OR_RETURN(const VersionPtr version, dataset->FindVersion(command.version));
  ASSIGN_OR_RETURN(const Device* only,
                   command.device.text.empty() ? nullptr : node.devices.Find(command.device));

  std::vector<Verdict> verdicts;
  for (const ReplicaReport& replica :
       node.replicas.Report(*version->content, service.tenant.name)) {
    const Placement& placement = replica.placement;
    if (placement.is_cache() || (only && placement.device != only)) continue;
    Verdict verdict{replica, version->number};
    ASSIGN_OR_RETURN(const bool was_examined, Examine(service, *version, verdict, token));
    if (!was_examined) continue;
    if (verdict.replica.damaged && !placement.device->is_host_cache()) {
      const ReplicaQuery again{.name = command.name,
                               .version = version->number,
                               .device = placement.device->id(),
                               .kind = placement.kind,
                               .local = true,
                               .may_borrow = verdict.replica.is_rearranged,
                               .gpu_bytes = placement.gpu_bytes};
      const Result<DatasetPtr> reloaded = Prefetch(service, {again}, token);
      if (!reloaded) verdict.reload_error = reloaded.error();
    }
    verdicts.push_back(std::move(verdict));
  }
  return verdicts;
}

}  // namespace resident::server

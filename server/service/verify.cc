#include "server/service/verify.h"

#include "server/service/damage.h"
#include "server/service/prefetch.h"
#include "server/service/read.h"

namespace resident::server {
namespace {

void CompareDigests(const Digest& found, const Content& content, Verdict& verdict) {
  const Digest* expected = content.digest();
  for (size_t block = 0; block < found.size(); ++block) {
    const uint64_t size = std::min(kBlockSize, content.layout().size - (block * kBlockSize));
    if (!expected || expected->at(block) == Hash()) {
      verdict.unchecked_bytes += size;
    } else if (expected->at(block) != found[block]) {
      if (verdict.damaged_bytes == 0) verdict.first_damaged_offset = block * kBlockSize;
      verdict.damaged_bytes += size;
      verdict.replica.damaged = true;
    }
  }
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
  CompareDigests(found, content, verdict);

  TenantService& owner = service.OwnerOf(version.name);
  if (verdict.replica.damaged) {
    RETURN_IF_ERROR(Condemn(owner, replica, found));
  } else {
    content.ConfirmDigest(found);
    RETURN_IF_ERROR(owner.store->PutDigest(content));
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

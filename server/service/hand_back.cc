#include "server/service/hand_back.h"

namespace resident::server {
namespace {

// Makes a replica of the memory that a reader has handed back, if it is what the receipt says.
Result<ReplicaRef> AdoptReplica(TenantService& owner, const Receipt& receipt,
                                std::vector<Segment> segments) {
  NodeState& node = owner.node;
  ASSIGN_OR_RETURN(Placement placement, node.devices.PlaceForLease(receipt.device, receipt.kind));
  placement = node.devices.Spill(placement, receipt.gpu_bytes, receipt.size);
  auto memory = placement.device->Adopt(receipt.size, std::move(segments));
  if (memory && (*memory)->identity() != receipt.identity) {
    memory = Fail(kInvalidArgument, "it is other memory");
  }
  if (!memory) {
    return Reword(memory.error(), "cannot take ", Quote(receipt.name),
                  " back: ", memory.error().message,
                  ". Hand back the descriptors that its tickets gave, in their order.");
  }
  for (uint64_t offset = 0; const auto& segment : (*memory)->segments()) {
    const bool is_in_tail = placement.is_spilled() && offset >= placement.gpu_bytes;
    node.BudgetOf(is_in_tail ? *placement.spill_device : *placement.device)
        .ChargeAdopted({&segment, 1}, owner.tenant.name);
    offset += segment->handle.size;
  }

  ContentPtr content = owner.contents.Find(receipt.content);
  if (!content) {
    content = std::make_shared<Content>(receipt.content, Layout{.size = receipt.size});
    owner.contents.Restore(content);
  }
  ASSIGN_OR_RETURN(
      ReplicaRef replica,
      node.replicas.Adopt(
          receipt.replica, {owner.tenant.name, receipt.name, "", content, placement, receipt.size},
          owner.tenant, *std::move(memory), owner.store->IsDamaged(receipt.replica)));
  node.recovery.NotifyAdopted();
  return replica;
}

// The receipt's version. If its name has moved on, it becomes one of the name's earlier versions.
VersionPtr VersionOf(TenantService& owner, const Receipt& receipt, const ContentPtr& content) {
  const DatasetPtr named = owner.registry.FindOrNull(receipt.name);
  if (named && named->version->number == receipt.version && named->version->content == content) {
    return named->version;
  }
  return owner.names.AddEarlierVersion(
      std::make_shared<Version>(receipt.name, receipt.version, content));
}

}  // namespace

Status HandBackReceiver::Receive(const std::string& signed_receipt, size_t segment, Fd descriptor) {
  std::vector<Segment> segments = std::exchange(segments_, {});  // Any failure drops them.
  ASSIGN_OR_RETURN(const Receipt receipt, signer_.Check(signed_receipt, service_.tenant.name));
  if (segment == 0) {
    segments.clear();
    current_receipt_ = signed_receipt;
  }
  if (!descriptor || segment != segments.size() || signed_receipt != current_receipt_) {
    return Fail(kInvalidArgument, "hand back each segment in turn, with its descriptor.");
  }
  const uint64_t offset = TotalSize(segments);
  const uint64_t end = offset < receipt.gpu_bytes ? receipt.gpu_bytes : receipt.footprint;
  segments.push_back({std::min(end - offset, receipt.segment_size), std::move(descriptor)});
  if (TotalSize(segments) == receipt.footprint) return RestoreLease(receipt, std::move(segments));
  segments_ = std::move(segments);
  return {};
}

Status HandBackReceiver::RestoreLease(const Receipt& receipt, std::vector<Segment> segments) {
  NodeState& node = service_.node;
  const bool is_shared = service_.operator_service && receipt.owner.empty();
  TenantService& owner = is_shared ? *service_.operator_service : service_;

  const KeyedMutex::Guard returning = node.recovery.LockReplica(receipt.replica);
  if (node.leases.Tie(receipt.lease, lifeline_)) return {};  // This server has the lease already.
  RETURN_IF_ERROR(node.leases.CheckBelowLimit(service_.tenant));

  ReplicaRef replica = node.replicas.FindById(receipt.replica);
  if (!replica) {
    ASSIGN_OR_RETURN(replica, AdoptReplica(owner, receipt, std::move(segments)));
  }
  VersionPtr version = VersionOf(owner, receipt, replica.View().spec.content);
  node.leases.Restore(receipt, std::move(version), std::move(replica), lifeline_);
  return {};
}

}  // namespace resident::server

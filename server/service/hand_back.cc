#include "server/service/hand_back.h"

#include <algorithm>

#include "server/service/lender_search.h"

namespace resident::server {
namespace {

// Takes over the memory that a reader has handed back, if it is what the receipt says.
Result<Composition> AdoptMemory(const Receipt& receipt, Device& device,
                                std::vector<Segment> segments) {
  Composition composition{.arrangement = receipt.arrangement};
  auto next = segments.begin();
  for (const Receipt::Part& part : receipt.parts) {
    std::vector<Segment> own;
    while (TotalSize(own) < part.footprint) own.push_back(std::move(*next++));
    ASSIGN_OR_RETURN(BufferPtr memory, device.Adopt(part.size, std::move(own)));
    if (memory->identity() != part.identity) return Fail(kInvalidArgument, "it is other memory");
    composition.parts.push_back({part.id, part.origin, part.size, std::move(memory)});
  }
  return composition;
}

// The size of the segment at a position, or zero at the end of the replica.
uint64_t SegmentSizeAt(const Receipt& receipt, uint64_t position) {
  for (const Receipt::Part& part : receipt.parts) {
    const uint64_t end = position < receipt.gpu_bytes ? receipt.gpu_bytes : part.footprint;
    if (position < end) return std::min(end - position, part.segment_size);
    position -= part.footprint;
  }
  return 0;
}

Result<ReplicaRef> AdoptReplica(TenantService& owner, const Receipt& receipt,
                                std::vector<Segment> segments) {
  NodeState& node = owner.node;
  ASSIGN_OR_RETURN(Placement placement, node.devices.PlaceForLease(receipt.device, receipt.kind));
  placement = node.devices.Spill(placement, receipt.gpu_bytes, receipt.size);
  Result<Composition> memory = AdoptMemory(receipt, *placement.device, std::move(segments));
  if (!memory) {
    return Reword(memory.error(), "cannot take ", Quote(receipt.name),
                  " back: ", memory.error().message,
                  ". Hand back the descriptors that its tickets gave, in their order.");
  }

  ContentPtr content = owner.contents.Find(receipt.content);
  if (!content) {
    content = std::make_shared<Content>(receipt.content, Layout{.size = receipt.size});
    owner.contents.Restore(content);
  }
  const auto is_damaged = std::bind_front(&MetadataStore::IsDamaged, owner.store.get());
  ASSIGN_OR_RETURN(
      ReplicaRef replica,
      node.replicas.Adopt(receipt.replica,
                          {owner.tenant.name, receipt.name, "", content, placement, receipt.size,
                           receipt.arrangement, receipt.audience},
                          owner.tenant, *std::move(memory),
                          is_damaged(receipt.replica) ||
                              std::ranges::any_of(receipt.parts, is_damaged, &Receipt::Part::id)));

  // Another reader may have brought some of the parts, which are then charged already.
  const BufferPtr adopted = replica.View().memory;
  for (uint64_t offset = 0; const auto& segment : adopted->segments()) {
    const bool is_in_tail = placement.is_spilled() && offset >= placement.gpu_bytes;
    node.BudgetOf(is_in_tail ? *placement.spill_device : *placement.device)
        .ChargeAdopted({&segment, 1}, owner.tenant.name);
    offset += segment->handle.size;
  }
  LenderSearch(owner, replica).List();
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
  segments.push_back({SegmentSizeAt(receipt, TotalSize(segments)), std::move(descriptor)});
  if (SegmentSizeAt(receipt, TotalSize(segments)) == 0)
    return RestoreLease(receipt, std::move(segments));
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

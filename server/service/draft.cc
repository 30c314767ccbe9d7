#include "server/service/draft.h"

#include "common/id.h"
#include "server/formats/client_layout.h"
#include "server/service/borrower.h"

namespace resident::server {
namespace {

// The samples of more pieces would not fit a request.
constexpr size_t kMaxSampledPieces = 100'000;

// Gives a loader's replica and its lease a new content, which has no version number yet.
Result<Grant> SetContent(TenantService& service, const LeaseId& id, const LeaseTable::Found& lease,
                         const ContentPtr& content) {
  service.node.replicas.SetContent(lease.replica, content);
  return service.node.leases.Revise(id, std::make_shared<Version>(lease.version->name, 0, content));
}

// Returns the base's replica, if it has the unchanged tensors.
Result<ReplicaRef> FindBase(TenantService& service, const Base& base, const Layout& layout) {
  ASSIGN_OR_RETURN(LeaseTable::Found lease,
                   service.node.leases.Find(service.OwnId<LeaseId>(base.lease)));
  const ReplicaView replica = lease.replica.View();
  if (replica.state == ReplicaState::kLoading) {
    return Fail(kInvalidArgument, "the base must be a reader's lease on a loaded replica.");
  }
  std::map<std::string_view, uint64_t> sizes;
  for (const Tensor& tensor : replica.spec.content->layout().tensors)
    sizes[tensor.name] = tensor.size;
  std::set<std::string> unmatched = base.unchanged;
  for (const Tensor& tensor : layout.tensors) {
    const auto size = sizes.find(tensor.name);
    if (size != sizes.end() && size->second == tensor.size) unmatched.erase(tensor.name);
  }
  if (unmatched.empty()) return std::move(lease.replica);
  return Fail(kInvalidArgument, Quote(*unmatched.begin()),
              " cannot be unchanged, because the request or ", Quote(lease.version->name),
              " has no such tensor, or their sizes differ.");
}

// Returns whether the replica has got memory, of which it has borrowed some.
Result<bool> AllocateOnBase(TenantService& service, const ReplicaRef& replica, const Layout& layout,
                            const Base& base, RequestState& request) {
  if (base.lease.empty() && base.unchanged.empty()) return false;
  ASSIGN_OR_RETURN(const ReplicaRef lender, FindBase(service, base, layout));
  const ReplicaSpec own = replica.View().spec;
  const ReplicaView found = lender.View();
  if (own.audience.empty() || found.spec.audience != own.audience) return false;
  Borrower borrower(service, replica, request, request.cancellation);
  std::optional<Composition> memory = borrower.AllocateChanges(layout, found, base.unchanged);
  return memory && service.node.replicas.SetMemory(replica, *std::move(memory));
}

// Gives a sealed lease new tickets if its memory is no longer what Allocate gave.
Result<Grant> WithNewMemory(NodeState& node, const ReplicaRef& replica, Grant grant) {
  return replica.View().load->has_moved ? node.leases.Revise(grant.id, grant.version)
                                        : std::move(grant);
}

}  // namespace

Result<Grant> Allocate(TenantService& service, const LeaseId& id, std::vector<Tensor> tensors,
                       const Base& base, const CancellationToken& token) {
  ASSIGN_OR_RETURN(Layout layout, LayoutFromClient(std::move(tensors)));
  const KeyedMutex::Guard call = service.write_calls.Lock(id.text);
  ASSIGN_OR_RETURN(const LeaseTable::Found lease, service.node.leases.Find(id));
  if (!lease.draft) {
    return Fail(kInvalidArgument, "only a loader can allocate, and this is a reader.");
  }
  const ReplicaView replica = lease.replica.View();
  if (replica.memory) {  // It is a retry.
    if (lease.version->content->layout() == layout) {
      return service.node.leases.Revise(id, lease.version);
    }
    return Fail(kInvalidArgument, "the lease has memory for other tensors. Acquire anew.");
  }

  ASSIGN_OR_RETURN(const ContentPtr content, service.NewContent(RandomToken(), std::move(layout)));
  const Placement& placement = replica.spec.placement;
  const uint64_t size = content->layout().size;
  RequestState request(lease.draft->hints, token);
  request.reader = replica.spec.loaded_for;
  request.dataset = lease.version->name;
  if (!base.lease.empty()) request.urgency.deadline.reset();  // The base's lease may be in the way.
  ASSIGN_OR_RETURN(const bool has_borrowed,
                   AllocateOnBase(service, lease.replica, content->layout(), base, request));
  if (has_borrowed) return SetContent(service, id, lease, content);

  auto allocation = service.evictor.ReserveAndAllocate(placement, size, nullptr, request);
  if (!allocation) {
    return service.evictor.ExplainLoadFailure(allocation.error(), lease.version->name, size,
                                              *placement.device, request);
  }
  service.node.replicas.SetMemory(lease.replica, {{NewPart(allocation->memory, size)}});
  return SetContent(service, id, lease, content);
}

std::vector<uint64_t> SampleOffsetsOf(const Grant& allocated) {
  const std::vector<Piece> pieces = PiecesOf(allocated.version->content->layout());
  if (!allocated.placement.can_share() || pieces.size() > kMaxSampledPieces) return {};
  std::vector<uint64_t> offsets;
  offsets.reserve(pieces.size());
  for (const Piece& piece : pieces)
    offsets.push_back(allocated.arrangement.PositionOf(SampleOf(piece).offset));
  return offsets;
}

// This call has its own reference to the replica. So if the loader dies while the name is being
// stored, the name still gets the data.
Result<Sealed> Seal(TenantService& service, const LeaseId& id, const SealCommand& command) {
  NodeState& node = service.node;
  const KeyedMutex::Guard call = service.write_calls.Lock(id.text);
  ASSIGN_OR_RETURN(const LeaseTable::Found lease, node.leases.Find(id));
  Sealed sealed;
  if (!lease.draft) {  // It is a retry.
    ASSIGN_OR_RETURN(sealed.grant, node.leases.Renew(id, std::nullopt));
    ASSIGN_OR_RETURN(sealed.grant, WithNewMemory(node, lease.replica, std::move(sealed.grant)));
    return sealed;
  }
  BufferPtr memory = lease.replica.View().memory;
  if (!memory) return Fail(kInvalidArgument, "there is nothing to seal. Allocate first.");

  Layout layout = lease.version->content->layout();
  ASSIGN_OR_RETURN(layout.metadata, MetadataFromClient(command.metadata));
  RETURN_IF_ERROR(CheckLabels(command.labels));
  Provenance provenance = lease.draft->provenance;
  provenance.labels = command.labels;
  const uint64_t digest_size = BlocksIn(layout.size) * sizeof(Hash);
  if (command.digest && command.digest->size() != digest_size) {
    return Fail(kInvalidArgument, "the digest must have ", digest_size, " bytes.");
  }
  const uint64_t samples_size = PiecesOf(layout).size() * kSampleSize;
  if (!command.samples.empty() && command.samples.size() != samples_size) {
    return Fail(kInvalidArgument, "the samples must have ", samples_size, " bytes.");
  }
  ASSIGN_OR_RETURN(const ContentPtr content, service.NewContent(RandomToken(), std::move(layout)));
  RETURN_IF_ERROR(memory->Seal());

  // The server takes the loader's word for the digest, unless it reads the data to store it.
  const DatasetOptions& options = lease.draft->options;
  Owned<std::string> file;
  if (options.durable) {
    ASSIGN_OR_RETURN(file, service.blobs.Write(*content, *memory));
  } else if (command.digest) {
    content->ConfirmDigest(DigestFrom(*command.digest));
  }

  const std::string& name = lease.version->name;
  RETURN_IF_ERROR(SetContent(service, id, lease, content));
  memory = nullptr;

  RequestState request({options.priority}, service.stopping.token());
  Borrower borrower(service, lease.replica, request, request.cancellation);
  std::optional<Composition> shared;
  if (!command.samples.empty()) {
    borrower.search().SetSamples(command.samples);
    if (lease.replica.View().composition->borrowed_count == 0) shared = borrower.Deduplicate();
  }

  // If the name cannot be stored, the loader may go on writing to the memory that it has.
  sealed.dropped_durable_copy = !options.durable && !service.registry.CheckNotDurable(name);
  ASSIGN_OR_RETURN(
      const DatasetPtr dataset,
      service.names.Put({name, content, {.provenance = std::move(provenance)}, options}));
  if (shared && node.replicas.SetMemory(lease.replica, *std::move(shared))) {
    lease.replica.View().load->has_moved = true;
  }
  borrower.search().List();
  node.replicas.FinishLoad(lease.replica, {});
  ASSIGN_OR_RETURN(sealed.grant, node.leases.MakeReader(id, dataset->version));
  ASSIGN_OR_RETURN(sealed.grant, WithNewMemory(node, lease.replica, std::move(sealed.grant)));
  return sealed;
}

}  // namespace resident::server

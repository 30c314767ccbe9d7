#include "server/service/load_pipeline.h"

#include "server/loader/arranged_upload.h"
#include "server/service/borrower.h"
#include "server/service/paged_cache.h"

namespace resident::server {
namespace {

uint64_t ReplicaSizeOf(const LoadRequest& load) {
  const uint64_t whole = load.content->layout().size;
  if (!load.placement.is_cache()) return whole;
  return CacheShape::Of(whole, load.placement.cache_bytes).size();
}

// Whether a request that joined a failed load would only fail in the same way. Another name may
// have another path to the same bytes, and another caller has its own deadline and cancellation.
bool WouldFailAlike(const LoadRequest& load, const ReplicaSpec& failed, const Error& failure) {
  return failed.name == load.name && !failure.Is(kOutOfMemory) && !failure.Is(kCancelled);
}

}  // namespace

Result<ReplicaRef> LoadPipeline::Run() {
  const auto explain = std::bind_front(&LoadPipeline::ExplainToCaller, this);
  request_.dataset = load_.name;
  for (;;) {
    ASSIGN_OR_RETURN(const bool is_new, JoinOrBegin().transform_error(explain));
    if (is_new && load_.early) {
      LoadInBackground(*load_.early);
    } else if (is_new) {
      LoadAndCommit();
    }
    RETURN_IF_ERROR(service_.node.replicas.AwaitLoad(replica_, request_, load_.early.has_value())
                        .transform_error(explain));

    const ReplicaView found = replica_.View();
    const bool is_usable =
        found.state == ReplicaState::kResident || found.state == ReplicaState::kLoading;
    if (is_usable && found.Fits(load_.arrangement)) return std::move(replica_);
    if (found.failure && (is_new || WouldFailAlike(load_, found.spec, *found.failure))) {
      return Failure(explain(*found.failure));
    }
    replica_ = {};  // The load has failed, or has borrowed where this request may not.
    RETURN_IF_ERROR(CheckNotCancelled(request_.cancellation));
  }
}

Status LoadPipeline::Load() {
  if (load_.placement.is_cache()) return StartPagedCache(service_, load_, replica_, request_);
  ASSIGN_OR_RETURN(const bool is_copied, CopyFromParts());
  return is_copied ? StoreDigest() : LoadFromSource();
}

// Only the host cache has no other way. Elsewhere the loader may succeed where a copy has failed.
Result<bool> LoadPipeline::CopyFromParts() {
  ReplicaTable& replicas = service_.node.replicas;
  const std::string audience = replica_.View().spec.audience;
  for (;;) {
    PartCopier copier(service_, replica_, request_, load_.cancellation.token());
    Result<Composition> copy = copier.CopyReplica(load_);
    if (copy) {
      replicas.SetMemory(replica_, *std::move(copy));
      LenderSearch(service_, replica_).List();
      return true;
    }
    replicas.SetAudience(replica_, audience);
    const Error& error = copy.error();
    if (error.Is(kCancelled)) return Failure(error);
    if (!load_.placement.device->is_host_cache()) return false;
    if (error.Is(kSourceNotFound)) RETURN_IF_ERROR(CheckHasOrigin(load_));
    if (!error.Is(kSourceChanged)) return Failure(error);
  }
}

// The steps of a cold load. A source is chosen first, so that a missing file takes nobody's memory.
Status LoadPipeline::LoadFromSource() {
  ReplicaTable& replicas = service_.node.replicas;
  SourceSelector sources(service_, load_, request_);
  ASSIGN_OR_RETURN(source_, sources.OpenNext());

  const CancellationToken token = load_.cancellation.token();
  Borrower borrower(service_, replica_, request_, token);
  const bool may_share = !load_.early && (!load_.arrangement || load_.arrangement->is_canonical());
  if (auto borrowed =
          may_share ? borrower.LoadFrom(*source_, sources.expected_digest()) : std::nullopt) {
    RETURN_IF_ERROR(sources.current().Report({}, load_.content->layout().size));
    RETURN_IF_ERROR(Verify(borrowed->digest));
    replicas.SetMemory(replica_, std::move(borrowed->composition));
  } else {
    RETURN_IF_ERROR(CheckNotCancelled(token));
    RETURN_IF_ERROR(LoadPlainly(sources));
    if (auto shared = may_share ? borrower.Deduplicate() : std::nullopt) {
      replicas.SetMemory(replica_, *std::move(shared));
    }
  }
  borrower.search().List();
  return {};
}

// A reader that resumes needs its arrangement, even if no replica is left that has it.
Status LoadPipeline::LoadPlainly(SourceSelector& sources) {
  const bool is_rearranging =
      static_cast<bool>(service_.node.replicas.FindResident(*load_.content, load_.placement));
  ASSIGN_OR_RETURN(Evictor::Allocation allocation,
                   is_rearranging ? AllocateToRearrange(sources) : Allocate());
  const Arrangement arrangement = load_.arrangement.value_or(Arrangement());
  const bool is_canonical = arrangement.is_canonical();
  const uint64_t size = load_.content->layout().size;
  const Part part = is_canonical ? NewPart(allocation.memory, size, load_.content->id())
                                 : NewPart(allocation.memory, arrangement.footprint);
  service_.node.replicas.SetMemory(replica_, {{part}, arrangement});
  if (!is_canonical) {
    auto arranged =
        std::make_unique<ArrangedUpload>(std::move(allocation.upload), arrangement, 0, size);
    RETURN_IF_ERROR(arranged->ZeroFrom(0));
    allocation.upload = std::move(arranged);
  }

  ASSIGN_OR_RETURN(const Digest digest, Copy(sources, *allocation.upload));
  allocation.upload.reset();

  RETURN_IF_ERROR(Verify(digest));
  return allocation.memory->Seal();
}

// The replica with the other arrangement is the best source, but makes way if both do not fit. Even
// a pinned one does, if the content has a source of its own, since the new one takes its place.
Result<Evictor::Allocation> LoadPipeline::AllocateToRearrange(SourceSelector& sources) {
  RETURN_IF_ERROR(sources.current().Report({}, 0));
  Result<Evictor::Allocation> allocation = Allocate();
  const bool is_loadable =
      load_.opened || (load_.dataset && load_.dataset->is_loadable() && CheckHasOrigin(load_));
  if (!allocation && allocation.error().Is(kOutOfMemory) && is_loadable &&
      service_.node.replicas.EvictIfUnused(*load_.content, load_.placement)) {
    allocation = Allocate();
  }
  if (!allocation) return allocation;
  ASSIGN_OR_RETURN(source_, sources.OpenNext());
  return allocation;
}

// A spilled replica gets its tail first, so that a full host cache evicts nothing from the GPU.
Result<Evictor::Allocation> LoadPipeline::Allocate() {
  const Placement& placement = load_.placement;
  const uint64_t size =
      std::max(ReplicaSizeOf(load_), load_.arrangement.value_or(Arrangement()).footprint);
  Evictor::Allocation tail;
  if (placement.is_spilled()) {
    RequestState request = request_.ForSubtask(request_.cancellation);
    ASSIGN_OR_RETURN(
        tail, service_.evictor.ReserveAndAllocate({placement.spill_device, placement.kind},
                                                  placement.BytesOn(placement.spill_device, size),
                                                  &replica_, request));
    replica_.View().load->has_tail = true;
  }
  return service_.evictor.ReserveAndAllocate(placement, placement.BytesOn(placement.device, size),
                                             &replica_, request_, tail.memory.get());
}

// Returns true if no replica is loading or resident in that place, so that this request must load.
Result<bool> LoadPipeline::JoinOrBegin() {
  NodeState& node = service_.node;
  RETURN_IF_ERROR(node.recovery.AwaitReaders(*load_.content, load_.placement, /*may_wait=*/true,
                                             request_.cancellation));
  const ReplicaSpec spec{service_.tenant.name,
                         load_.name,
                         load_.built ? load_.built->key : "",
                         load_.content,
                         load_.placement,
                         ReplicaSizeOf(load_),
                         load_.arrangement,
                         service_.AudienceOf(load_.name, *load_.content, load_.placement),
                         request_.reader};
  ASSIGN_OR_RETURN(ReplicaTable::Joined joined,
                   node.replicas.JoinOrBegin(spec, service_.tenant, request_, load_.cancellation));
  replica_ = load_.is_unattended ? joined.replica.Share() : std::move(joined.replica);
  return joined.is_new;
}

// Others may be waiting for the outcome, so there must be one even if a library throws.
void LoadPipeline::LoadAndCommit() {
  Status outcome;
  try {
    outcome = Load();
  } catch (const std::exception& error) {
    outcome = Fail(kSystemFailed, "the load failed in the server: ", error.what());
  }
  service_.node.replicas.FinishLoad(replica_, outcome ? outcome : ExplainToAll(outcome.error()));
  if (outcome && load_.dataset) service_.names.NoteLoaded(*load_.content, load_.placement);
}

void LoadPipeline::LoadInBackground(const std::vector<std::string>& first_tensors) const {
  replica_.View().load->early.Arrange(OrderWith(first_tensors, load_.content->layout()));
  const Status started = service_.background.Start(
      [&service = service_, load = load_, replica = replica_.Share(),
       request = request_.ForSubtask(load_.cancellation.token())]() mutable {
        LoadPipeline pipeline(service, load, request);
        pipeline.replica_ = std::move(replica);
        pipeline.LoadAndCommit();
      });
  if (!started) service_.node.replicas.FinishLoad(replica_, started);
}

// If a source fails, the next one goes on from the blocks that have arrived.
Result<Digest> LoadPipeline::Copy(SourceSelector& sources, Upload& upload) {
  const std::shared_ptr<LoadState> state = replica_.View().load;
  state->loaded = 0;
  for (Digest arrived;;) {
    const uint64_t before = state->loaded;
    const Result<Digest> digest =
        service_.loader.Load(*source_, upload, *state,
                             {.expected = sources.expected_digest(),
                              .arrived = &arrived,
                              .cancellation = load_.cancellation.token()});
    RETURN_IF_ERROR(
        sources.current().Report(digest.transform([](const Digest&) {}),
                                 state->loaded - std::min<uint64_t>(before, state->loaded)));
    if (digest) return digest;
    ASSIGN_OR_RETURN(source_, sources.OpenNext());
  }
}

// The first load gives a content its digest, and every later one must match it.
Status LoadPipeline::Verify(const Digest& digest) const {
  if (!load_.content->ConfirmDigest(digest)) return NoLongerTheSame(source_->source());
  return StoreDigest();
}

// The store's failure counts only for a load that has files or a URL, whose digest detects a
// later change. A full disk must not keep a reader of built data from resuming.
Status LoadPipeline::StoreDigest() const {
  const Status stored = service_.store->PutDigest(*load_.content);
  return load_.opened || (load_.dataset && !load_.dataset->has_no_source()) ? stored : Status();
}

// Says which load failed, for every request that waits for it.
Failure LoadPipeline::ExplainToAll(const Error& cause) const {
  Error error = service_.node.ExplainStop(cause);
  if (source_ && !error.Is(kOutOfMemory)) {
    if (error.Is(kSourceChanged)) service_.contents.Distrust(source_->Sight());
    error.message = Cat("cannot load ", Quote(load_.name), " (", ByteSize(ReplicaSizeOf(load_)),
                        ") on ", load_.placement.device->id().text, ": ", error.message);
  }
  const bool is_durable = load_.dataset && load_.dataset->options.durable;
  if (!is_durable || load_.placement.is_cache() || !IsSourceError(error)) return Failure(error);
  return Fail(
      kSourceUnreadable, "the copy of ", Quote(load_.name),
      " in the state directory is damaged or gone. Publish it again. The cause: ", error.message);
}

// A lack of memory is explained in the terms of this request's own hints.
Error LoadPipeline::ExplainToCaller(const Error& cause) const {
  const Placement& placement = load_.placement;
  const bool lacks_tail = placement.is_spilled() && replica_ && !replica_.View().load->has_tail;
  const Device* device = lacks_tail ? placement.spill_device : placement.device;
  const uint64_t size = placement.is_cache() ? placement.cache_bytes
                                             : placement.BytesOn(device, ReplicaSizeOf(load_));
  Error error =
      service_.evictor
          .ExplainLoadFailure(service_.node.ExplainStop(cause), load_.name, size, *device, request_)
          .error();
  if (error.Is(kOutOfMemory) && load_.arrangement == Arrangement() &&
      service_.node.replicas.FindResident(*load_.content, placement)) {
    error.message += " The dataset is resident, but rearranged. With may_borrow it needs no copy.";
  }
  return error;
}

}  // namespace resident::server

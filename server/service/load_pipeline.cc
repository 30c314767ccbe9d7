#include "server/service/load_pipeline.h"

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
    if (found.state == ReplicaState::kResident || found.state == ReplicaState::kLoading) {
      return std::move(replica_);
    }
    if (found.failure && (is_new || WouldFailAlike(load_, found.spec, *found.failure))) {
      return Failure(explain(*found.failure));
    }
    replica_ = {};  // Another load may do better than the one that has failed.
    RETURN_IF_ERROR(CheckNotCancelled(request_.cancellation));
  }
}

// The steps of a cold load. A source is chosen first, so that a missing file takes nobody's memory.
Status LoadPipeline::Load() {
  if (load_.placement.is_cache()) return StartPagedCache(service_, load_, replica_, request_);

  SourceSelector sources(service_, load_, request_);
  ASSIGN_OR_RETURN(source_, sources.OpenNext());
  ASSIGN_OR_RETURN(Evictor::Allocation allocation, Allocate());

  ASSIGN_OR_RETURN(const Digest digest, Copy(sources, allocation));
  allocation.upload.reset();

  RETURN_IF_ERROR(Verify(digest));
  return allocation.memory->Seal();
}

// A spilled replica gets its tail first, so that a full host cache evicts nothing from the GPU.
Result<Evictor::Allocation> LoadPipeline::Allocate() {
  const Placement& placement = load_.placement;
  const uint64_t size = ReplicaSizeOf(load_);
  Evictor::Allocation tail;
  if (placement.is_spilled()) {
    RequestState request = request_.ForSubtask(request_.cancellation);
    ASSIGN_OR_RETURN(
        tail, service_.evictor.ReserveAndAllocate({placement.spill_device, placement.kind},
                                                  placement.BytesOn(placement.spill_device, size),
                                                  &replica_, request));
    replica_.View().load->has_tail = true;
  }
  ASSIGN_OR_RETURN(
      Evictor::Allocation allocation,
      service_.evictor.ReserveAndAllocate(placement, placement.BytesOn(placement.device, size),
                                          &replica_, request_, tail.memory.get()));
  service_.node.replicas.SetMemory(replica_, allocation.memory);
  return allocation;
}

// Returns true if no replica is loading or resident in that place, so that this request must load.
Result<bool> LoadPipeline::JoinOrBegin() {
  NodeState& node = service_.node;
  RETURN_IF_ERROR(node.recovery.AwaitReaders(*load_.content, load_.placement, /*may_wait=*/true,
                                             request_.cancellation));
  const ReplicaSpec spec{service_.tenant.name, load_.name,      load_.built ? load_.built->key : "",
                         load_.content,        load_.placement, ReplicaSizeOf(load_)};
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

// If a source fails, the next one goes on from the blocks that have arrived. Only the loader can do
// that: a direct copy would overwrite those blocks, which an early reader may already be using.
Result<Digest> LoadPipeline::Copy(SourceSelector& sources, const Evictor::Allocation& allocation) {
  const std::shared_ptr<LoadState> state = replica_.View().load;
  Upload* const upload = allocation.upload.get();
  for (Digest arrived;;) {
    const auto copy = [&]() -> Result<Digest> {
      if (arrived.empty()) {
        ASSIGN_OR_RETURN(std::optional<Digest> direct,
                         sources.current().CopyDirectly(*allocation.memory, upload));
        if (direct) return *std::move(direct);
      }
      return service_.loader.Load(*source_, *upload, *state,
                                  {.expected = sources.expected_digest(),
                                   .arrived = &arrived,
                                   .cancellation = load_.cancellation.token()});
    };
    const uint64_t before = state->loaded;
    const Result<Digest> digest = copy();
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

  // The store's failure counts only for a load that has files or a URL, whose digest detects a
  // later change. A full disk must not keep a reader of built data from resuming.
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
  return service_.evictor
      .ExplainLoadFailure(service_.node.ExplainStop(cause), load_.name, size, *device, request_)
      .error();
}

}  // namespace resident::server

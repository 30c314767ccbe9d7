#include "server/service/replica_source.h"

#include <algorithm>
#include <mutex>

namespace resident::server {
namespace {

// An eviction waits for at most one step of a copy to the host cache.
constexpr uint64_t kHostCacheStep = 256 << 20;

// A replica's memory, as the loader reads it. It is mapped at the first read. The caller must keep
// the replica from being evicted until it calls Close.
class ReplicaFile final : public File {
 public:
  explicit ReplicaFile(const ReplicaView& replica)
      : File(Cat("the replica on ", replica.spec.placement.device->id().text), replica.spec.size),
        memory_(*replica.memory) {}

  Status Read(uint64_t offset, std::span<std::byte> bytes) const override {
    std::call_once(opened_, [this] { reader_ = memory_.OpenReader(); });
    const Status read = reader_ ? (*reader_)(offset, bytes) : Failure(reader_.error());
    if (read) return {};
    return Fail(kSourceUnreadable, "cannot read ", path(), ": ", read.error().message);
  }

  void Close() { reader_ = Cancelled(); }

 private:
  const DeviceBuffer& memory_;
  mutable std::once_flag opened_;
  mutable Result<DeviceBuffer::Reader> reader_;
};

class ReplicaSource final : public ByteSource {
 public:
  ReplicaSource(TenantService& service, const LoadRequest& load) : service_(service), load_(load) {}

  Result<OpenedSourcePtr> Open() override {
    if (was_unreadable_) return nullptr;
    ReplicaRef replica = replicas_.FindSource(*load_.content, load_.placement);
    if (!replica) return nullptr;
    const ReplicaView found = replica.View();
    id_ = found.id;
    const auto file = std::make_shared<ReplicaFile>(found);

    // A copy to the host cache may be one that nobody has asked for, so it blocks no eviction.
    if (!load_.placement.device->is_host_cache()) {
      replica_ = {std::move(replica), [file](ReplicaRef) { file->Close(); }};
    }
    return std::make_shared<const OpenedSource>(OpenedSource::OfImage(file, found.spec.size));
  }

  Result<std::optional<Digest>> CopyDirectly(const DeviceBuffer& memory, Upload* upload) override {
    if (!upload) return Check(CopyToHostCache(memory));
    const ReplicaView from = replica_.get().View();
    const bool is_all_on_gpu = !load_.placement.device->is_host() && !load_.placement.is_spilled();
    if (!from.spec.placement.device->is_host_cache() || !is_all_on_gpu) return std::nullopt;
    ASSIGN_OR_RETURN(Digest digest, upload->CopyFromHostCache(*from.memory, size_ / kBlockSize));
    return Check(from.memory->CompleteDigest(std::move(digest), size_, token_));
  }

  // A full disk must not keep a reader from resuming, so the store's failure is ignored.
  Status Report(const Status& outcome, uint64_t /*bytes*/) override {
    replica_ = {};
    if (outcome || !IsSourceError(outcome.error())) return outcome;
    was_unreadable_ = !outcome.error().Is(kSourceChanged);
    if (const ReplicaRef damaged = was_unreadable_ ? ReplicaRef() : replicas_.FindById(id_)) {
      replicas_.MarkDamaged(damaged);
      std::ignore = service_.store->MarkDamaged(id_);
    }
    return {};
  }

 private:
  Result<Digest> CopyToHostCache(const DeviceBuffer& cached) const {
    for (uint64_t done = 0;; done += kHostCacheStep) {
      RETURN_IF_ERROR(CheckNotCancelled(token_));
      const std::shared_ptr<const DeviceBuffer> on_gpu = replicas_.PeekMemory(id_);
      if (!on_gpu) return Fail(kSourceNotFound, "the replica was evicted");
      const uint64_t end = std::min(on_gpu->footprint(), cached.footprint());
      if (done >= end) return on_gpu->ComputeDigest(size_, token_);
      RETURN_IF_ERROR(on_gpu->CopyToHostCache(cached, done, std::min(kHostCacheStep, end - done)));
    }
  }

  Result<std::optional<Digest>> Check(Result<Digest> digest) const {
    if (!digest || load_.content->ConfirmDigest(*digest)) return digest;
    return Fail(kSourceChanged, "the replica is damaged");
  }

  TenantService& service_;
  ReplicaTable& replicas_ = service_.node.replicas;
  const LoadRequest& load_;
  const uint64_t size_ = load_.content->layout().size;
  const CancellationToken token_ = load_.cancellation.token();
  std::string id_;
  Owned<ReplicaRef> replica_;
  bool was_unreadable_ = false;
};

}  // namespace

std::unique_ptr<ByteSource> NewReplicaSource(TenantService& service, const LoadRequest& load) {
  return std::make_unique<ReplicaSource>(service, load);
}

}  // namespace resident::server

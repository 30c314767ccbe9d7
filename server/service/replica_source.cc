#include "server/service/replica_source.h"

#include <mutex>

#include "server/service/damage.h"

namespace resident::server {
namespace {

// A replica's memory, as the loader reads it. It is mapped at the first read, and kept until Close.
class ReplicaFile final : public File {
 public:
  explicit ReplicaFile(const ReplicaView& replica)
      : File(Cat("the replica on ", replica.spec.placement.device->id().text), replica.spec.size),
        memory_(replica.memory) {}

  Status Read(uint64_t offset, std::span<std::byte> bytes) const override {
    std::call_once(opened_, [this] { reader_ = memory_->OpenReader(); });
    const Status read = reader_ ? (*reader_)(offset, bytes) : Failure(reader_.error());
    if (read) return {};
    return Fail(kSourceUnreadable, "cannot read ", path(), ": ", read.error().message);
  }

  void Close() {
    std::call_once(opened_, [] {});
    reader_ = Cancelled();
    memory_ = nullptr;
  }

 private:
  BufferPtr memory_;
  mutable std::once_flag opened_;
  mutable Result<DeviceBuffer::Reader> reader_;
};

class ReplicaSource final : public ByteSource {
 public:
  ReplicaSource(TenantService& service, const LoadRequest& load) : service_(service), load_(load) {}

  Result<OpenedSourcePtr> Open() override {
    if (was_unreadable_) return nullptr;
    ReplicaRef replica = replicas_.FindSource(*load_.content, load_.placement, load_.arrangement);
    if (!replica) return nullptr;
    const ReplicaView found = replica.View();
    id_ = found.id;
    const auto file = std::make_shared<ReplicaFile>(found);
    replica_ = {std::move(replica), [file](ReplicaRef) { file->Close(); }};
    return std::make_shared<const OpenedSource>(OpenedSource::OfImage(file, found.spec.size));
  }

  Status Report(const Status& outcome, uint64_t /*bytes*/) override {
    replica_ = {};
    if (outcome || !IsSourceError(outcome.error())) return outcome;
    was_unreadable_ = !outcome.error().Is(kSourceChanged);
    if (!was_unreadable_) CondemnSource(service_, id_);
    return {};
  }

 private:
  TenantService& service_;
  ReplicaTable& replicas_ = service_.node.replicas;
  const LoadRequest& load_;
  std::string id_;
  Owned<ReplicaRef> replica_;
  bool was_unreadable_ = false;
};

}  // namespace

OpenedSource ImageOf(const ReplicaView& replica) {
  return OpenedSource::OfImage(std::make_shared<ReplicaFile>(replica), replica.spec.size);
}

std::unique_ptr<ByteSource> NewReplicaSource(TenantService& service, const LoadRequest& load) {
  return std::make_unique<ReplicaSource>(service, load);
}

}  // namespace resident::server

#include "server/service/peer_exporter.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "server/service/open_source.h"
#include "server/service/write_sessions.h"

namespace resident::server {

Holding PeerExporter::Locate(const PeerQuery& query) const {
  // The bid is read first. If it has gone by then, what its load made is sure to be found below.
  Holding holding{.bid = service_.node.load_intents.Earliest(query)};
  for (const DatasetPtr& dataset : Candidates(query)) {
    const Version& version = *dataset->version;
    const bool resident = service_.node.replicas.PeekMemory(*version.content) != nullptr;
    if (!resident && (dataset->options.copied || !holding.content.empty())) continue;
    holding = {.name = version.name,
               .content = version.content->id(),
               .version = version.number,
               .made = dataset->made,
               .copied = dataset->options.copied,
               .resident = resident,
               .loadable = dataset->is_loadable(),
               .bid = holding.bid};
    if (resident) break;
  }
  holding.removed = service_.OwnerOf(query.name).store->LastRemoval(query.name);
  return holding;
}

Result<Description> PeerExporter::Describe(const std::string& name, const std::string& content_id,
                                           bool with_digest) const {
  ASSIGN_OR_RETURN(const DatasetPtr dataset, Find(name, content_id));

  // Once a name is no longer shared, the tenant's own store answers for it. This record then ends
  // the copies that other nodes have made.
  if (&service_.OwnerOf(name) != &service_) {
    RETURN_IF_ERROR(service_.store->NoteRemoval(name, dataset->made));
  }
  if (with_digest) RETURN_IF_ERROR(ComputeDigest(*dataset));

  const Content& content = *dataset->version->content;
  Description description{content.layout(), dataset->sighting, dataset->options.priority};
  const Digest* digest = content.digest();
  if (digest && !std::ranges::contains(*digest, Hash())) description.digest = *digest;
  if (description.digest || !with_digest) return description;
  return Fail(kSourceUnsupported, "the loader of ", Quote(name), " gave only part of a digest.");
}

Status PeerExporter::Read(const std::string& name, const std::string& content_id, Range range,
                          const Sink& sink) const {
  ASSIGN_OR_RETURN(const DatasetPtr dataset, Find(name, content_id));
  const uint64_t size = dataset->version->content->layout().size;
  if (range.offset % kBlockSize != 0 || range.offset > size || range.size > size - range.offset) {
    return Fail(kInvalidArgument, "the range is not of whole blocks of ", Quote(name), ".");
  }
  return Send(*dataset, range, sink);
}

std::vector<DatasetPtr> PeerExporter::Candidates(const PeerQuery& query) const {
  std::vector<DatasetPtr> found;
  if (!query.key.empty()) {
    const auto add = [&](const Placement* placement) {
      const auto built = service_.registry.Find(BuiltName(query.name, query.key, placement));
      if (built) found.push_back(*built);
    };
    add(nullptr);
    for (const auto& device : service_.node.devices.all()) {
      for (const HandleKind kind :
           {HandleKind::kCudaVmm, HandleKind::kCudaIpc, HandleKind::kHost}) {
        const Placement placement{device.get(), kind};
        add(&placement);
      }
    }
    return found;
  }
  if (const DatasetPtr named = service_.Find(query.name).value_or(nullptr)) {
    const bool matches = query.content.empty() ? !named->options.automatic
                                               : named->version->content->id() == query.content;
    if (matches) found.push_back(named);
  }
  std::ranges::copy(service_.registry.FindByOrigin(query.origin), std::back_inserter(found));
  return found;
}

Result<DatasetPtr> PeerExporter::Find(const std::string& name,
                                      const std::string& content_id) const {
  ASSIGN_OR_RETURN(DatasetPtr dataset, service_.Find(name));
  if (dataset->version->content->id() == content_id) return dataset;
  return Fail(kVersionNotFound, Quote(name), " has another version now.");
}

Status PeerExporter::Send(const Dataset& dataset, Range range, const Sink& sink) const {
  // Each read of a replica costs a mapping, so it takes a few blocks at a time.
  std::array<std::string, 4> blocks;
  while (range.size > 0) {
    auto memory = service_.node.replicas.PeekMemory(*dataset.version->content);
    if (!memory) return SendFromOrigin(dataset, range, sink);
    const uint64_t size = std::min(range.size, blocks.size() * kBlockSize);
    const auto filled = blocks | std::views::take(BlocksIn(size));
    ASSIGN_OR_RETURN(DeviceBuffer::Reader read, memory->OpenReader());
    for (uint64_t done = 0; std::string& block : filled) {
      block.resize(std::min(kBlockSize, size - done));
      RETURN_IF_ERROR(read(range.offset + done, std::as_writable_bytes(std::span(block))));
      done += block.size();
    }
    read = nullptr;
    memory.reset();
    for (std::string& block : filled) RETURN_IF_ERROR(sink(block));
    range.offset += size;
    range.size -= size;
  }
  return {};
}

Status PeerExporter::SendFromOrigin(const Dataset& dataset, const Range& range,
                                    const Sink& sink) const {
  const std::string& name = dataset.version->name;
  if (!range.from_origin || !dataset.is_loadable()) {
    return Fail(kReplicaAbsent, Quote(name), " is no longer resident there.");
  }
  const CancellationSource reads(token_);
  ASSIGN_OR_RETURN(const OpenedSourcePtr origin,
                   OpenOrigin(service_.OwnerOf(name), dataset, token_, reads));
  OpenedSource::Cursor cursor(*origin, range.offset, range.offset + range.size, Reading::kCached);
  std::string block;
  for (uint64_t done = 0; done < range.size; done += kBlockSize) {
    block.resize(std::min(kBlockSize, range.size - done));
    RETURN_IF_ERROR(cursor.Read(std::as_writable_bytes(std::span(block))));
    RETURN_IF_ERROR(sink(block));
  }
  RETURN_IF_ERROR(origin->CheckUnchanged());
  return range.size == origin->layout().size ? origin->Verify() : Status();
}

// A content has no digest yet if it was never loaded, or if a client wrote it and gave none.
Status PeerExporter::ComputeDigest(const Dataset& dataset) const {
  TenantService& owner = service_.OwnerOf(dataset.version->name);
  Content& content = *dataset.version->content;
  ASSIGN_OR_RETURN(const KeyedMutex::Guard guard, owner.digesting.Lock(content.id(), token_));
  if (content.digest()) return {};

  Digest digest;
  RETURN_IF_ERROR(Send(dataset, {0, content.layout().size, /*from_origin=*/true},
                       [&](const std::string& block) {
                         digest.push_back(HashOf(std::as_bytes(std::span(block))));
                         return CheckNotCancelled(token_);
                       }));
  content.ConfirmDigest(digest);
  return owner.store->PutDigest(content);
}

}  // namespace resident::server

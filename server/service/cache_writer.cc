#include "server/service/cache_writer.h"

#include <algorithm>

#include "server/service/load_pipeline.h"

namespace resident::server {

CacheWriter::CacheWriter(TenantService& service, ThreadGroup& background)
    : service_(service),
      to_host_cache_(background, std::bind_front(&CacheWriter::CopyToHostCache, this)),
      to_disk_(background, std::bind_front(&CacheWriter::CopyToDisk, this)) {}

void CacheWriter::Consider(const std::string& content_id) {
  const DiskCache& disk = service_.blobs.cache();
  const bool is_for_host = service_.options.fills_host_cache && service_.node.devices.host_cache();
  const bool is_for_disk = disk.limit().limit() > 0 && !disk.Contains(content_id);
  if ((!is_for_host && !is_for_disk) || !FindCacheable(content_id)) return;
  if (is_for_host) to_host_cache_.Add(content_id);
  if (is_for_disk) to_disk_.Add(content_id);
}

// Returns one of the content's names, or null if it should not be copied.
DatasetPtr CacheWriter::FindCacheable(const std::string& content_id) const {
  if (service_.stopping.token().stop_requested()) return nullptr;
  const std::vector<DatasetPtr> named = service_.registry.FindByContent(content_id);
  const bool is_on_disk = std::ranges::any_of(named, [](const DatasetPtr& dataset) {
    return dataset->is_loadable() && !dataset->sighting.is_download();
  });
  return named.empty() || is_on_disk ? nullptr : named.front();
}

// A copy that does not succeed loses nothing, and the load's own events tell of it.
void CacheWriter::CopyToHostCache(const std::string& content_id) {
  const DatasetPtr dataset = FindCacheable(content_id);
  if (!dataset || dataset->options.pinned || !dataset->preloaded.empty()) return;
  NodeState& node = service_.node;
  const LoadRequest load{.name = dataset->version->name,
                         .content = dataset->version->content,
                         .placement = {node.devices.host_cache(), HandleKind::kCudaVmm},
                         .arrangement = std::nullopt,
                         .cancellation = service_.NewCancellation(),
                         .is_unattended = true};
  const auto has_space = [&] {
    const ReplicaRef source = node.replicas.FindSource(*load.content, load.placement);
    return source && service_.evictor.HasSpaceInHostCache(
                         node.replicas.BytesMissingIn(*load.placement.device, source));
  };
  if (node.replicas.Has(*load.content, load.placement) || !has_space()) return;
  RequestState request({.priority = dataset->options.priority, .prefetch = true},
                       load.cancellation.token());
  std::ignore = LoadPipeline(service_, load, request).Run();
}

void CacheWriter::CopyToDisk(const std::string& content_id) {
  const DatasetPtr dataset = FindCacheable(content_id);
  NodeState& node = service_.node;
  if (!dataset || !node.replicas.PeekMemory(*dataset->version->content)) return;
  Content& content = *dataset->version->content;

  // It holds no replica while it waits for the disk.
  const auto read = [&](uint64_t offset, std::span<std::byte> bytes) -> Status {
    const std::shared_ptr<const DeviceBuffer> memory = node.replicas.PeekMemory(content);
    if (!memory || !FindCacheable(content_id)) return Cancelled();
    ASSIGN_OR_RETURN(const DeviceBuffer::Reader reader, memory->OpenReader());
    return reader(offset, bytes);
  };
  DiskCache& disk = service_.blobs.cache();
  const Status added =
      disk.Add(content, read).and_then([&] { return service_.store->PutDigest(content); });
  if (!added || service_.registry.FindByContent(content_id).empty()) disk.Remove(content_id);
  if (added || added.error().Is(kCancelled)) return;
  service_.options.on_caching_failed(
      service_.tenant, Reword(added.error(), "cannot copy ", Quote(dataset->version->name),
                              " to the disk cache: ", added.error().message)
                           .error());
}

}  // namespace resident::server

#include "server/service/paged_cache.h"

#include "server/service/open_source.h"
#include "server/service/source_selector.h"

namespace resident::server {
namespace {

// More threads for local files only contend for the driver. Those for a URL mostly wait.
constexpr int kMaxPagingThreads = 6;
constexpr int kPagingConnections = 16;

struct PagedCache final : CacheFiller {
  ~PagedCache() override { reads.Cancel(); }

  uint64_t paged_in_bytes() const override { return pager->paged_in_bytes(); }
  bool has_failed() const override { return pager->failure().has_value(); }

  std::shared_ptr<const DeviceBuffer> memory;
  CancellationSource reads;
  std::unique_ptr<Pager> pager;
};

// No digest covers a single page, so the files' identities must vouch for each one. It waits until
// a write would change them. If they differ from the version's, it reads the files once through.
Result<OpenedSourcePtr> OpenForPaging(TenantService& service, const LoadRequest& load,
                                      const RequestState& request) {
  const Dataset& dataset = *load.dataset;
  ASSIGN_OR_RETURN(OpenedSourcePtr origin,
                   OpenOrigin(service, dataset, request.cancellation, load.cancellation));
  RETURN_IF_ERROR(CheckPageable(*origin));
  const Time limit = Now() + std::chrono::seconds(kTimestampStepSeconds + 1);
  while (origin->seeking() == Seeking::kFree && !origin->Sight().settled && Now() < limit) {
    if (!SleepFor(std::chrono::milliseconds(20), request.cancellation)) return Cancelled();
  }
  const Digest* digest = load.content->digest();
  if (digest && !(dataset.sighting.settled && origin->Sight().files == dataset.sighting.files)) {
    RETURN_IF_ERROR(
        service.loader.Scan(*origin, digest, {request.urgency, load.cancellation.token()}));
  }
  return origin;
}

}  // namespace

Result<uint64_t> CacheBytesFor(const Dataset& dataset, uint64_t wanted) {
  const std::string& name = dataset.version->name;
  if (!dataset.is_loadable()) {
    return Fail(kSourceUnsupported, Quote(name),
                " cannot be paged: this server has no file of it. ",
                dataset.options.copied ? "Register it on this node." : "Make it durable.");
  }
  const uint64_t bytes = dataset.options.cache_bytes ? dataset.options.cache_bytes : wanted;
  if (bytes == 0) {
    return Fail(kInvalidArgument, Quote(name),
                " was not registered with a cache. Give cache_bytes.");
  }
  RETURN_IF_ERROR(CheckCacheSize(bytes));
  return bytes;
}

bool CanSpillInsteadOfPaging(TenantService& service, const Content& content,
                             const Placement& spilled) {
  // The reader addresses the pages as if they were a cache's.
  const uint64_t size = content.layout().size;
  if (spilled.device->is_host() || size > kPageSize << device::internal::kSlotBits) return false;
  if (!spilled.is_spilled() || service.node.replicas.Has(content, spilled)) return true;
  return service.evictor.HasSpaceInHostCache(spilled.device->Footprint(size) - spilled.gpu_bytes);
}

void RetireStaleCache(TenantService& service, const Dataset& dataset, const Version& version,
                      const Placement& placement) {
  const ReplicaRef cache = service.node.replicas.FindResident(*version.content, placement);
  if (!cache) return;
  const std::shared_ptr<Pager> pager = PagerOf(cache.View());
  const bool is_current = version.number == dataset.version->number;
  if (pager->failure() || (is_current && !pager->CheckSource())) {
    service.node.replicas.MarkDamaged(cache);
  }
}

Status StartPagedCache(TenantService& service, const LoadRequest& load, const ReplicaRef& replica,
                       RequestState& request) {
  RETURN_IF_ERROR(CheckHasOrigin(load));
  ASSIGN_OR_RETURN(OpenedSourcePtr origin, OpenForPaging(service, load, request));
  const CacheShape shape = CacheShape::Of(origin->layout().size, load.placement.cache_bytes);
  const int threads = origin->seeking() == Seeking::kFree
                          ? std::min(service.options.threads, kMaxPagingThreads)
                          : kPagingConnections;
  ASSIGN_OR_RETURN(
      Evictor::Allocation allocation,
      service.evictor.ReserveAndAllocate(load.placement, shape.size(), &replica, request));

  const auto cache = std::make_shared<PagedCache>();
  cache->memory = allocation.memory;
  cache->reads = load.cancellation;
  ASSIGN_OR_RETURN(cache->pager,
                   Pager::Start(std::move(origin), shape, std::move(allocation.upload), threads));
  service.node.replicas.SetMemory(replica, {{NewPart(allocation.memory, shape.size())}}, cache);
  return {};
}

std::shared_ptr<Pager> PagerOf(const ReplicaView& replica) {
  return {replica.cache_filler, static_cast<const PagedCache&>(*replica.cache_filler).pager.get()};
}

}  // namespace resident::server

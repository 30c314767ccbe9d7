// The part of Catalog that turns an order into one for an early or a paged reader.
#include <thread>

#include "server/catalog/catalog.h"
#include "server/paging/pager.h"

namespace resident::server {
namespace {

// More only contend for the driver. Those of a URL mostly wait.
constexpr int kMaxPagingThreads = 6;
constexpr int kPagingConnections = 16;

}  // namespace

void Catalog::MakeEarly(Replicas::Order& order, const Dataset& dataset,
                        const std::shared_ptr<const Version>& version,
                        std::vector<std::string> first) {
  order.load = [this, dataset, version, placement = order.placement,
                urgency = order.demand.urgency](LoadState& errand) {
    Demand demand({}, [stop = stopping_.token()] { return !stop.stop_requested(); });
    demand.urgency = urgency;
    return Reload(dataset, *version, {version->name, version->content, placement, demand, errand});
  };
  order.early = {
      [version, first = std::move(first)] { return OrderWith(first, version->content->layout()); },
      std::bind_front(&Catalog::Detach, this)};
}

void Catalog::Detach(std::function<void()> load) {
  const std::scoped_lock lock(detaching_);
  detached_.remove_if([](const std::future<void>& earlier) {
    return earlier.wait_for(Duration()) == std::future_status::ready;
  });
  // A future keeps its function, and must not keep what that holds.
  detached_.push_back(std::async(
      std::launch::async, [load = std::move(load)]() mutable { std::exchange(load, {})(); }));
}

Status Catalog::MakePaged(Replicas::Order& order, const Dataset& dataset, const Version& version,
                          const AcquireCommand& command, Demand& demand) {
  if (dataset.options.copied || (dataset.has_no_source() && !dataset.options.durable)) {
    return Fail(kSourceUnsupported, Quote(version.name),
                " cannot be paged: this server has no file of it. ",
                dataset.options.copied ? "Register it on this node." : "Make it durable.");
  }
  uint64_t& bytes = order.placement.cache_bytes;
  bytes = dataset.options.cache_bytes ? dataset.options.cache_bytes : command.paged.value_or(0);
  if (bytes == 0) {
    return Fail(kInvalidArgument, Quote(version.name),
                " was not registered with a cache. Give the size of one.");
  }
  RETURN_IF_ERROR(CheckCacheSize(bytes));
  order.load = [&](LoadState& errand) -> Loaded {
    if (version.number == dataset.version->number) {
      return OpenCache(dataset, order.placement, errand, demand);
    }
    return Fail(kVersionNotFound, "version ", version.number, " of ", Quote(version.name),
                " has no such cache there, and only the current version can get one.");
  };
  bool is_stale = false;
  if (const auto memory = replicas_.Peek(*version.content, bytes)) {
    is_stale = version.number == dataset.version->number && !memory->pager()->CheckSource();
  }
  for (const ReplicaReport& cache : replicas_.Report(*version.content)) {
    if (cache.placement != order.placement || cache.loaded) continue;
    if (cache.damaged || is_stale) replicas_.Condemn(cache.id);
  }
  return {};
}

// No digest covers a single page, so the files' identity has to vouch for each. Where it does not
// vouch for the version, they are read once through.
Result<OpenedSourcePtr> Catalog::OpenForPaging(const Dataset& dataset, const Demand& demand) {
  ASSIGN_OR_RETURN(OpenedSourcePtr origin, OpenOrigin(dataset));
  RETURN_IF_ERROR(CheckPageable(*origin));
  const Time limit = DeadlineIn(std::chrono::seconds(kTimestampStepSeconds + 1));
  while (origin->seeking() == Seeking::kFree && !origin->Sight().settled &&
         DeadlineIn({}) < limit) {
    RETURN_IF_ERROR(Check(demand.patience));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  const Digest* digest = dataset.version->content->digest();
  if (digest && !(dataset.sighting.settled && origin->Sight().files == dataset.sighting.files)) {
    RETURN_IF_ERROR(loader_.Scan(*origin, digest, {demand.urgency, stopping_.token()}));
  }
  return origin;
}

Catalog::Loaded Catalog::OpenCache(const Dataset& dataset, const Placement& placement,
                                   LoadState& errand, Demand& demand) {
  ASSIGN_OR_RETURN(OpenedSourcePtr origin, OpenForPaging(dataset, demand));
  const CacheShape shape = CacheShape::Of(origin->layout().size, placement.cache_bytes);
  const int threads = origin->seeking() == Seeking::kFree ? std::min(threads_, kMaxPagingThreads)
                                                          : kPagingConnections;
  std::shared_ptr<Allotment> memory;
  std::unique_ptr<Upload> upload;
  ASSIGN_OR_RETURN(memory, admission_.Allot(placement, shape.size(), errand, demand, &upload));
  ASSIGN_OR_RETURN(auto pager, Pager::Start(std::move(origin), shape, std::move(upload), threads));
  memory->set_pager(std::move(pager));
  return memory;
}

}  // namespace resident::server

#include "server/service/evictor.h"

#include <algorithm>

#include "server/service/shortage_message.h"

namespace resident::server {
namespace {

// This much is evicted once if the driver refuses an allocation that its own figure allows.
constexpr uint64_t kBytesToEvictOnRefusal = 256 << 20;

constexpr Duration kDriverRetryInterval = std::chrono::milliseconds(100);

Error MentionContext(Error error) {
  error.message += ". Loading also needs about 0.5 GiB for a CUDA context";
  return error;
}

}  // namespace

Result<Evictor::Allocation> Evictor::ReserveAndAllocate(const Placement& placement, uint64_t size,
                                                        const ReplicaRef* loading,
                                                        RequestState& request,
                                                        const DeviceBuffer* tail) {
  ASSIGN_OR_RETURN(auto parts,
                   ReserveAndAllocateParts(placement, {&size, 1}, loading, request, tail));
  return std::move(parts.front());
}

Result<std::vector<Evictor::Allocation>> Evictor::ReserveAndAllocateParts(
    const Placement& placement, std::span<const uint64_t> sizes, const ReplicaRef* loading,
    RequestState& request, const DeviceBuffer* tail) {
  const Device& device = *placement.device;
  uint64_t footprint = 0;
  for (const uint64_t size : sizes) footprint += device.Footprint(size);
  const Overhead overhead = device.overhead();
  const bool needs_context =
      (loading || placement.kind == HandleKind::kCudaIpc) && !device.is_host_cache();
  for (bool was_refused = false;;) {
    const bool makes_context = needs_context && !device.has_context();
    const MemoryRequest wanted{.footprint = footprint,
                               .promised = request.unpromised_bytes(),
                               .margin = overhead.slack + (makes_context ? overhead.context : 0),
                               .needs_margin = was_refused,
                               .tenant = tenant_.name,
                               .quota = tenant_.quota};
    ASSIGN_OR_RETURN(Reserved reserved, Reserve(device, wanted, loading, request));
    auto allocation = Allocate(placement, sizes, loading != nullptr, tail);
    if (allocation) {
      DeviceBuffer::Segments segments;
      for (const Allocation& part : *allocation) {
        std::ranges::copy(part.memory->segments(), std::back_inserter(segments));
      }
      node_.BudgetOf(device).Charge(segments, std::move(reserved.footprint));
      if (reserved.promise) request.promise = std::move(reserved.promise);
      return allocation;
    }
    if (!allocation.error().Is(kOutOfMemory)) return allocation;
    reserved = {};

    // The context has expired since the request was sized, so the request left no space for it.
    if (needs_context && !makes_context && !device.has_context()) continue;

    // The driver has refused. If the device gives no figure, as under MIG, nothing may be free.
    const std::optional<Capacity> capacity = device.capacity();
    const uint64_t needed = wanted.footprint + wanted.margin;
    if (!std::exchange(was_refused, true) && (!capacity || capacity->free >= needed)) {
      const uint64_t bytes = capacity ? kBytesToEvictOnRefusal : needed;
      if (EvictVictims(RequestEviction(device, bytes, request)) > 0) continue;
    }
    const Error refusal = makes_context ? MentionContext(allocation.error()) : allocation.error();
    RETURN_IF_ERROR(AwaitDriver(refusal, loading, request));
  }
}

uint64_t Evictor::LargestFootprint(const Device& device) const {
  const MemoryBudget::Usage usage = node_.BudgetOf(device).UsageOf({});
  return std::min({usage.limit.value_or(UINT64_MAX),
                   usage.capacity.value_or(Capacity{UINT64_MAX}).total,
                   tenant_.quota.value_or(UINT64_MAX)});
}

bool Evictor::HasSpaceInHostCache(uint64_t bytes) const {
  const Device* cache = node_.devices.host_cache();
  if (!cache) return false;
  const uint64_t idle = TotalsOf(node_.replicas.ReportAll(tenant_.name), cache).idle;
  const auto fits = [&](const MemoryBudget::Usage& usage) {
    return (!usage.limit || usage.charged + bytes <= *usage.limit + idle) &&
           (!usage.capacity || bytes <= usage.capacity->free + idle);
  };
  MemoryBudget& budget = node_.BudgetOf(*cache);
  return fits(budget.UsageOf({})) && fits(budget.UsageOf(tenant_));
}

Status Evictor::PromisePrivateBytes(const Device& device, RequestState& request) {
  if (request.unpromised_bytes() > 0) RETURN_IF_ERROR(MakeFree(device, 0, request));
  return {};
}

Result<uint64_t> Evictor::Reclaim(const Device& device, uint64_t bytes, RequestState request) {
  // Without a figure of what is free, the best guess is that nothing is.
  const uint64_t guessed =
      device.capacity()
          ? 0
          : EvictVictims(RequestEviction(device, bytes + request.private_bytes, request));
  ASSIGN_OR_RETURN(const uint64_t freed, MakeFree(device, bytes, request));
  if (request.promise) request.promise->Announce(/*revocable=*/false);
  return guessed + freed;
}

Failure Evictor::ExplainLoadFailure(const Error& error, const std::string& name, uint64_t size,
                                    const Device& device, const RequestState& request) const {
  const uint64_t more = request.private_bytes;
  return Explain(Cat("load ", Quote(name), " (", ByteSize(size), ")",
                     more ? Cat(" and keep ", ByteSize(more), " free") : ""),
                 error, device, request);
}

Result<Evictor::Reserved> Evictor::Reserve(const Device& device, const MemoryRequest& wanted,
                                           const ReplicaRef* loading, const RequestState& request) {
  MemoryBudget& budget = node_.BudgetOf(device);
  const std::shared_ptr<const SharedUrgency> urgency =
      loading ? loading->View().load : std::make_shared<SharedUrgency>(request.urgency);
  ASSIGN_OR_RETURN(const MemoryBudget::QueuedRequest queued, budget.Enqueue(wanted, *urgency));
  const auto show_shortage = [&](std::optional<Error> shortage) {
    if (loading) node_.replicas.SetShortage(*loading, std::move(shortage));
  };
  const Owned<std::optional<Error>> clear_on_return(std::nullopt, show_shortage);

  for (uint64_t freed = 0;;) {
    auto reservation = budget.TryReserve(queued);
    if (reservation) return Reserved{*std::move(reservation), freed};
    const Shortfall& shortfall = reservation.error();

    ReplicaTable::EvictionRequest eviction;
    const bool is_first = shortfall.earlier_requests == 0;
    if (is_first) {
      eviction = RequestEviction(device, shortfall.bytes, request);
      freed += EvictVictims(eviction);
      if (auto last = budget.TryReserveWithoutMargin(queued)) {
        return Reserved{*std::move(last), freed};
      }
      if (budget.HasChanged(queued)) continue;
    }

    const bool lacks_context = is_first && shortfall.limit == Shortfall::Limit::kFreeMemory &&
                               wanted.margin > device.overhead().slack;
    const Error shortage =
        lacks_context ? MentionContext(shortfall.ToError()) : shortfall.ToError();
    if (!request.MayWaitForMemory()) return Failure(shortage);
    show_shortage(shortage);
    RETURN_IF_ERROR(budget.AwaitChange(queued, request));
    if (is_first) freed += EvictVictims(eviction);  // They were chosen during the wait.
  }
}

Result<std::vector<Evictor::Allocation>> Evictor::Allocate(const Placement& placement,
                                                           std::span<const uint64_t> sizes,
                                                           bool with_upload,
                                                           const DeviceBuffer* tail) {
  std::vector<Allocation> allocations;
  for (const uint64_t size : sizes) {
    Allocation& allocation = allocations.emplace_back();
    ASSIGN_OR_RETURN(allocation.memory, placement.device->Allocate(size, placement.kind));
    if (tail) {
      ASSIGN_OR_RETURN(allocation.memory, allocation.memory->FollowedBy(*tail));
    }
    if (with_upload) {
      ASSIGN_OR_RETURN(allocation.upload, allocation.memory->OpenUpload());
    }
  }
  return allocations;
}

// Makes `spare` bytes free besides the request's private bytes, and returns the bytes it evicted.
Result<uint64_t> Evictor::MakeFree(const Device& device, uint64_t spare, RequestState& request) {
  const MemoryRequest wanted{.promised = request.unpromised_bytes(),
                             .spare = spare,
                             .margin = device.overhead().slack,
                             .tenant = tenant_.name,
                             .quota = tenant_.quota};
  Result<Reserved> reserved = Reserve(device, wanted, nullptr, request);
  if (!reserved) {
    return Explain(Cat("make ", ByteSize(wanted.free_bytes()), " free"), reserved.error(), device,
                   request);
  }
  request.promise = std::move(reserved->promise);
  return reserved->freed;
}

// Pauses before the next try of an allocation that the driver has refused. The pause grows with the
// number of such requests, so that together they ask no more often than one would.
Status Evictor::AwaitDriver(const Error& refusal, const ReplicaRef* loading,
                            const RequestState& request) {
  if (!request.MayWaitForMemory()) return Failure(refusal);
  if (loading) node_.replicas.SetShortage(*loading, refusal);
  const Quota::Charge counted = refused_requests_.ForceCharge(1);
  SleepFor(std::min<Duration>(kDriverRetryInterval * refused_requests_.used(),
                              request.urgency.deadline.value_or(Now()) - Now()),
           request.cancellation);
  return CheckNotCancelled(request.cancellation);
}

// A prefetch displaces nothing that matters more than it does, and nothing of another tenant's.
ReplicaTable::EvictionRequest Evictor::RequestEviction(const Device& device, uint64_t bytes,
                                                       const RequestState& request) {
  const Urgency& urgency = request.urgency;
  return node_.replicas.RequestEviction(
      device, {.tenant = tenant_.name,
               .bytes = bytes,
               .max_priority = urgency.prefetch ? urgency.priority : INT32_MAX,
               .may_evict_other_tenants =
                   tenant_.is_operator() && !request.is_for_a_tenant && !urgency.prefetch,
               .requester = {tenant_.name, request.dataset, request.reader}});
}

// Frees the victims that have been chosen so far, and returns their bytes.
uint64_t Evictor::EvictVictims(const ReplicaTable::EvictionRequest& eviction) {
  uint64_t freed = 0;
  for (const auto& victim : node_.replicas.TakeVictims(eviction)) freed += victim.bytes;
  return freed;
}

Failure Evictor::Explain(const std::string& goal, const Error& cause, const Device& device,
                         const RequestState& request) const {
  if (!cause.Is(kOutOfMemory)) return Failure(cause);
  const Device* cache = node_.devices.host_cache();
  const bool cache_is_full = cache && cache != &device && !device.is_host() &&
                             node_.BudgetOf(*cache).UsageOf(tenant_).waiting > 0;
  return Reword(
      cause,
      ShortageMessage(goal, cause.message, device, node_.BudgetOf(device).UsageOf(tenant_),
                      node_.replicas.ReportAll(tenant_.name), tenant_, request.urgency),
      cache_is_full ? " Suspended data is waiting for space in the host cache, so a larger "
                      "--host-cache would help."
                    : "");
}

}  // namespace resident::server

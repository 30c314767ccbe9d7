#include "server/catalog/admission.h"

#include <thread>

#include "server/catalog/shortage.h"

namespace resident::server {
namespace {

// Evicted once, when the driver refuses what the device's figure has room for.
constexpr uint64_t kAllowance = 256 << 20;

uint64_t Unpledged(const Demand& demand) { return demand.pledge ? 0 : demand.private_bytes; }

Result<std::unique_ptr<Memory>> AllocateOn(const Placement& placement, uint64_t size,
                                           std::unique_ptr<Upload>* upload) {
  ASSIGN_OR_RETURN(std::unique_ptr<Memory> memory,
                   placement.device->Allocate(size, placement.kind));
  if (upload) {
    ASSIGN_OR_RETURN(*upload, memory->OpenUpload());
  }
  return memory;
}

}  // namespace

Result<std::unique_ptr<Allotment>> Admission::Allot(const Placement& placement, uint64_t size,
                                                    LoadState& errand, Demand& demand,
                                                    std::unique_ptr<Upload>* upload) {
  const Device& device = *placement.device;
  const Overhead overhead = device.overhead();
  uint64_t freed = 0;
  const Room::Evict evict = EvictFor(device, demand, freed);
  for (bool refused = false;; refused = true) {
    const bool makes_context =
        (upload || placement.kind == HandleKind::kCudaIpc) && !device.has_context();
    const Need need{.footprint = device.Footprint(size),
                    .reserved = Unpledged(demand),
                    .margin = overhead.slack + (makes_context ? overhead.context : 0),
                    .margin_is_sure = refused,
                    .tenant = tenant_.name,
                    .quota = tenant_.quota};
    const auto explain = [&](Error error) {
      const bool is_limit = error.message.contains("budget") || error.message.contains("quota");
      if (makes_context && error.Is(kOutOfMemory) && !is_limit) {
        error.message += ". Loading also needs about 0.5 GiB for a CUDA context";
      }
      return error;
    };
    ASSIGN_OR_RETURN(Room::Share share,
                     rooms_.at(&device).Take(need, errand, demand, evict).transform_error(explain));
    Result<std::unique_ptr<Memory>> memory = AllocateOn(placement, size, upload);
    if (memory) {
      if (share.pledge) demand.pledge = std::move(share.pledge);
      return std::make_unique<Allotment>(std::move(share.charge), *std::move(memory));
    }
    if (!memory.error().Is(kOutOfMemory)) return Failure(memory.error());

    share = {};
    freed = 0;
    const std::optional<Capacity> capacity = device.capacity();
    const uint64_t wanted = need.footprint + need.margin;
    // Where there is no figure, as under MIG, nothing may be free.
    if (!refused && (!capacity || capacity->free >= wanted)) evict(capacity ? kAllowance : wanted);
    if (freed > 0) continue;
    if (!demand.MayWaitForRoom()) return Failure(explain(memory.error()));
    RETURN_IF_ERROR(Check(demand.patience));
    errand.set_shortage(memory.error());
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

Result<std::unique_ptr<Allotment>> Admission::Adopt(Device& device, const Receipt& receipt,
                                                    std::vector<Segment> segments) {
  Result<std::unique_ptr<Memory>> memory = device.Adopt(receipt.size, std::move(segments));
  if (!memory || (*memory)->identity() != receipt.identity) {
    const Error cause =
        memory ? Fail(kInvalidArgument, "it is other memory").error() : memory.error();
    return Reword(cause, "cannot take ", Quote(receipt.name), " back: ", cause.message,
                  ". Hand back the descriptors that its tickets gave, in their order.");
  }
  const Need need{.footprint = receipt.footprint, .tenant = tenant_.name};
  return std::make_unique<Allotment>(rooms_.at(&device).Admit(need), *std::move(memory));
}

Status Admission::Reserve(const Device& device, Demand& demand) {
  if (Unpledged(demand) > 0) RETURN_IF_ERROR(Free(device, 0, demand));
  return {};
}

Result<uint64_t> Admission::Reclaim(const Device& device, uint64_t bytes, Demand demand) {
  uint64_t blindly = 0;
  if (!device.capacity()) EvictFor(device, demand, blindly)(bytes + demand.private_bytes);
  ASSIGN_OR_RETURN(const uint64_t freed, Free(device, bytes, demand));
  if (demand.pledge) demand.pledge->Announce(/*outlasts_this=*/true);
  return blindly + freed;
}

Failure Admission::CannotFit(const Error& error, const std::string& name, uint64_t size,
                             const Device& device, const Demand& demand) const {
  if (!error.Is(kOutOfMemory)) return Failure(error);
  const uint64_t more = demand.private_bytes;
  return Short(Cat("load ", Quote(name), " (", ByteSize(size), ")",
                   more ? Cat(" and keep ", ByteSize(more), " free") : ""),
               error, device, demand);
}

Result<uint64_t> Admission::Free(const Device& device, uint64_t spare, Demand& demand) {
  const Need need{.reserved = Unpledged(demand),
                  .spare = spare,
                  .margin = device.overhead().slack,
                  .tenant = tenant_.name,
                  .quota = tenant_.quota};
  LoadState errand(demand.urgency);
  uint64_t freed = 0;
  Result<Room::Share> share =
      rooms_.at(&device).Take(need, errand, demand, EvictFor(device, demand, freed));
  if (share) {
    demand.pledge = std::move(share->pledge);
    return freed;
  }
  if (!share.error().Is(kOutOfMemory)) return Failure(share.error());
  return Short(Cat("make ", ByteSize(need.free_bytes()), " free"), share.error(), device, demand);
}

// A prefetch displaces nothing that matters more than it does.
Room::Evict Admission::EvictFor(const Device& device, const Demand& demand, uint64_t& freed) {
  const int32_t ceiling = demand.urgency.prefetch ? demand.urgency.priority : INT32_MAX;
  return [this, &device, ceiling, &freed](uint64_t bytes) {
    return replicas_.Reclaim({tenant_.name, &device, bytes, ceiling, &freed});
  };
}

Failure Admission::Short(const std::string& wish, const Error& cause, const Device& device,
                         const Demand& demand) const {
  std::vector<ReplicaReport> held = replicas_.Summarize(tenant_.name).replicas;
  std::erase_if(held, [&](const ReplicaReport& replica) { return replica.owner != tenant_.name; });
  return Shortage(wish, cause, device, AccountOf(device), std::move(held), demand);
}

}  // namespace resident::server

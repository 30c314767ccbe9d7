#include "common/gpu.h"

#include <array>

namespace resident {
namespace {

DeviceId IdOf(const CUuuid& uuid) {
  std::string text = Hex({uuid.bytes, sizeof uuid.bytes});
  for (const size_t dash : {20, 16, 12, 8}) text.insert(dash, "-");
  return {"GPU-" + text};
}

}  // namespace

Result<std::vector<Gpu>> Gpu::List(const Driver& driver) {
  int count = 0;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuDeviceGetCount, &count));
  std::vector<Gpu> gpus;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice device = 0;
    CUuuid uuid{};
    std::array<char, 128> model{};
    RETURN_IF_ERROR(CALL_DRIVER(driver, cuDeviceGet, &device, ordinal));
    RETURN_IF_ERROR(CALL_DRIVER(driver, cuDeviceGetUuid, &uuid, device));
    RETURN_IF_ERROR(CALL_DRIVER(driver, cuDeviceGetName, model.data(), model.size() - 1, device));
    gpus.push_back({driver, device, ordinal, IdOf(uuid), model.data()});
  }
  return gpus;
}

Result<Owned<CUcontext>> Gpu::RetainContext() const {
  CUcontext context = nullptr;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuDevicePrimaryCtxRetain, &context, device));
  return Owned<CUcontext>(context, [this](CUcontext) { driver.cuDevicePrimaryCtxRelease(device); });
}

Result<Owned<CUcontext>> Gpu::Enter(CUcontext context) const {
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuCtxPushCurrent, context));
  return Owned<CUcontext>(context, [this](CUcontext popped) { driver.cuCtxPopCurrent(&popped); });
}

Gpu::Allocation Gpu::Own(CUmemGenericAllocationHandle allocation) const {
  return {allocation, [this](CUmemGenericAllocationHandle owned) { driver.cuMemRelease(owned); }};
}

Result<Owned<CUdeviceptr>> Gpu::Map(std::span<const Segment> segments, bool writable) const {
  uint64_t size = 0;
  for (const Segment& segment : segments) size += segment.size;
  CUdeviceptr start = 0;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuMemAddressReserve, &start, size, 0, 0, 0));
  Owned<CUdeviceptr> range(start,
                           [this, size](CUdeviceptr at) { driver.cuMemAddressFree(at, size); });

  std::vector<Owned<CUdeviceptr>> parts;
  CUdeviceptr next = start;
  for (const auto& [allocation, part] : segments) {
    RETURN_IF_ERROR(CALL_DRIVER(driver, cuMemMap, next, part, 0, allocation.get(), 0));
    parts.emplace_back(next, [this, part = part](CUdeviceptr at) { driver.cuMemUnmap(at, part); });
    next += part;
  }

  const CUmemAccessDesc access{
      .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = ordinal},
      .flags = writable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ};
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuMemSetAccess, start, size, &access, 1));

  // The parts must be unmapped before their range is freed.
  return Owned<CUdeviceptr>(start, [range = std::move(range), parts = std::move(parts)](
                                       CUdeviceptr) mutable { parts.clear(); });
}

}  // namespace resident

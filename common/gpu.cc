#include "common/gpu.h"

#include <algorithm>
#include <array>

namespace resident {
namespace {

DeviceId IdOf(const CUuuid& uuid) {
  std::string text = Hex({uuid.bytes, sizeof uuid.bytes});
  for (const size_t dash : {20, 16, 12, 8}) text.insert(dash, "-");
  return {"GPU-" + text};
}

CUmemAllocationProp MemoryOf(const Gpu& gpu) {
  return {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
          .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu.ordinal}};
}

Gpu::Allocation Own(const Gpu& gpu, CUmemGenericAllocationHandle allocation) {
  return {allocation,
          [&gpu](CUmemGenericAllocationHandle owned) { gpu.driver.cuMemRelease(owned); }};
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

Result<uint64_t> Gpu::Granularity() const {
  const CUmemAllocationProp properties = MemoryOf(*this);
  size_t granularity = 0;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuMemGetAllocationGranularity, &granularity, &properties,
                              CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
  return granularity;
}

Result<Gpu::Segment> Gpu::Create(uint64_t size, bool exportable, Location location) const {
  CUmemAllocationProp properties = MemoryOf(*this);
  if (location == Location::kHost) {
    int node = 0;  // It is -1 on a machine without NUMA.
    RETURN_IF_ERROR(
        CALL_DRIVER(driver, cuDeviceGetAttribute, &node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, device));
    properties.location = {.type = CU_MEM_LOCATION_TYPE_HOST_NUMA, .id = std::max(node, 0)};
  }
  if (exportable) properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  CUmemGenericAllocationHandle allocation = 0;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuMemCreate, &allocation, size, &properties, 0));
  return Segment{Own(*this, allocation), size};
}

Result<std::vector<Gpu::Segment>> Gpu::Import(std::span<const SegmentFd> segments) const {
  std::vector<Segment> imported;
  for (const auto& [fd, size] : segments) {
    CUmemGenericAllocationHandle allocation = 0;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes a descriptor as a pointer.
    void* handle = reinterpret_cast<void*>(static_cast<intptr_t>(fd));
    RETURN_IF_ERROR(CALL_DRIVER(driver, cuMemImportFromShareableHandle, &allocation, handle,
                                CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    imported.push_back({Own(*this, allocation), size});
  }
  return imported;
}

Result<Owned<CUdeviceptr>> Gpu::Reserve(uint64_t size) const {
  CUdeviceptr start = 0;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuMemAddressReserve, &start, size, 0, 0, 0));
  return Owned<CUdeviceptr>(start,
                            [this, size](CUdeviceptr at) { driver.cuMemAddressFree(at, size); });
}

Result<Owned<CUdeviceptr>> Gpu::MapAt(CUdeviceptr start, std::span<const Segment> segments,
                                      bool writable) const {
  std::vector<Owned<CUdeviceptr>> parts;
  CUdeviceptr next = start;
  for (const auto& [allocation, part] : segments) {
    RETURN_IF_ERROR(CALL_DRIVER(driver, cuMemMap, next, part, 0, allocation.get(), 0));
    parts.emplace_back(next, [this, part = part](CUdeviceptr at) { driver.cuMemUnmap(at, part); });
    next += part;
  }
  RETURN_IF_ERROR(SetAccess(start, next - start, writable));
  return Owned<CUdeviceptr>(start, [parts = std::move(parts)](CUdeviceptr) {});
}

Result<Owned<CUdeviceptr>> Gpu::Map(std::span<const Segment> segments, bool writable) const {
  ASSIGN_OR_RETURN(Owned<CUdeviceptr> range, Reserve(TotalSize(segments)));
  const CUdeviceptr start = range.get();
  ASSIGN_OR_RETURN(Owned<CUdeviceptr> mapping, MapAt(start, segments, writable));
  // The memory must be unmapped before its range is freed.
  return Owned<CUdeviceptr>(start, [range = std::move(range), mapping = std::move(mapping)](
                                       CUdeviceptr) mutable { mapping = {}; });
}

Status Gpu::SetAccess(CUdeviceptr start, uint64_t size, bool writable) const {
  const CUmemAccessDesc access{
      .location = MemoryOf(*this).location,
      .flags = writable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ};
  return CALL_DRIVER(driver, cuMemSetAccess, start, size, &access, 1);
}

}  // namespace resident

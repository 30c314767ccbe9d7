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

// Returns `otherwise` if the driver does not know the attribute.
int AttributeOf(const Gpu& gpu, CUdevice_attribute attribute, int otherwise) {
  int value = 0;
  const CUresult result = gpu.driver.cuDeviceGetAttribute(&value, attribute, gpu.device);
  return result == CUDA_SUCCESS ? value : otherwise;
}

// Adds the cause to a driver call's failure, if `check` finds one.
Status Explain(const Gpu& gpu, Status (Gpu::*check)() const, const Status& called) {
  if (called) return {};
  const Status checked = (gpu.*check)();
  if (checked) return called;
  return Reword(checked.error(), called.error().message, ", because ", checked.error().message);
}

Result<Gpu::Segment> CreateWith(const Gpu& gpu, const CUmemAllocationProp& properties,
                                uint64_t size) {
  CUmemGenericAllocationHandle allocation = 0;
  RETURN_IF_ERROR(Explain(gpu, &Gpu::CheckSharesMemory,
                          CALL_DRIVER(gpu.driver, cuMemCreate, &allocation, size, &properties, 0)));
  return Gpu::Segment{Own(gpu, allocation), size};
}

// The attribute is not enough: under WSL2 the driver sets it, and then cannot map such memory.
bool SupportsRdma(const Gpu& gpu) {
  using Rdma = Gpu::Rdma;
  if (*gpu.rdma != Rdma::kUnknown) return *gpu.rdma == Rdma::kWorks;
  const auto try_to_map = [&]() -> Status {
    CUmemAllocationProp properties = MemoryOf(gpu);
    properties.allocFlags.gpuDirectRDMACapable = 1;
    ASSIGN_OR_RETURN(const uint64_t size, gpu.Granularity());
    ASSIGN_OR_RETURN(const Gpu::Segment segment, CreateWith(gpu, properties, size));
    RETURN_IF_ERROR(gpu.Map({&segment, 1}, /*writable=*/true));
    return {};
  };
  if (!AttributeOf(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 0)) {
    *gpu.rdma = Rdma::kFails;
  } else if (const Status mapped = try_to_map(); mapped || !mapped.error().Is(kOutOfMemory)) {
    *gpu.rdma = mapped ? Rdma::kWorks : Rdma::kFails;
  }
  return *gpu.rdma == Rdma::kWorks;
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

Status Gpu::CheckComputeMode() const {
  const int mode = AttributeOf(*this, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, CU_COMPUTEMODE_DEFAULT);
  if (mode == CU_COMPUTEMODE_DEFAULT) return {};
  return Fail(kDriverFailed, "the GPU's compute mode is ",
              mode == CU_COMPUTEMODE_PROHIBITED
                  ? "PROHIBITED, in which no process may use it"
                  : "EXCLUSIVE_PROCESS, in which the server and a reader cannot use it at once "
                    "except through MPS",
              ". Run `nvidia-smi -c DEFAULT -i ", id.text, "` as root");
}

Status Gpu::CheckSharesMemory() const {
  const auto lacks = [this](const char* feature) {
    return Fail(kDriverFailed, "this GPU and its driver, which is for CUDA ", driver.Version(),
                ", do not support ", feature, ". Use cuda-ipc handles");
  };
  if (!AttributeOf(*this, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1)) {
    return lacks("virtual memory management (VMM)");
  }
  if (!AttributeOf(*this, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1)) {
    return lacks("sharing memory by file descriptor");
  }
  return {};
}

Result<Owned<CUcontext>> Gpu::RetainContext() const {
  CUcontext context = nullptr;
  RETURN_IF_ERROR(Explain(*this, &Gpu::CheckComputeMode,
                          CALL_DRIVER(driver, cuDevicePrimaryCtxRetain, &context, device)));
  return Owned<CUcontext>(context, [this](CUcontext) { driver.cuDevicePrimaryCtxRelease(device); });
}

Result<Owned<CUcontext>> Gpu::Enter(CUcontext context) const {
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuCtxPushCurrent, context));
  return Owned<CUcontext>(context, [this](CUcontext popped) { driver.cuCtxPopCurrent(&popped); });
}

Result<uint64_t> Gpu::Granularity() const {
  const CUmemAllocationProp properties = MemoryOf(*this);
  size_t granularity = 0;
  RETURN_IF_ERROR(Explain(*this, &Gpu::CheckSharesMemory,
                          CALL_DRIVER(driver, cuMemGetAllocationGranularity, &granularity,
                                      &properties, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED)));
  return granularity;
}

Result<Gpu::Segment> Gpu::Create(uint64_t size, bool exportable, Location location) const {
  CUmemAllocationProp properties = MemoryOf(*this);
  if (location == Location::kHost) {
    int node = 0;  // It is -1 on a machine without NUMA.
    RETURN_IF_ERROR(
        CALL_DRIVER(driver, cuDeviceGetAttribute, &node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, device));
    properties.location = {.type = CU_MEM_LOCATION_TYPE_HOST_NUMA, .id = std::max(node, 0)};
  } else {
    properties.allocFlags.gpuDirectRDMACapable = SupportsRdma(*this);
  }
  if (exportable) properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  return CreateWith(*this, properties, size);
}

Result<std::vector<Gpu::Segment>> Gpu::Import(std::span<const SegmentFd> segments) const {
  std::vector<Segment> imported;
  for (const auto& [fd, size] : segments) {
    CUmemGenericAllocationHandle allocation = 0;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes a descriptor as a pointer.
    void* handle = reinterpret_cast<void*>(static_cast<intptr_t>(fd));
    RETURN_IF_ERROR(Explain(*this, &Gpu::CheckSharesMemory,
                            CALL_DRIVER(driver, cuMemImportFromShareableHandle, &allocation, handle,
                                        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)));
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

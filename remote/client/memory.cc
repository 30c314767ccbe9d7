#include "remote/client/memory.h"

#include <sys/mman.h>

#include <cstdlib>

#include "remote/client/current_call.h"
#include "remote/client/device.h"
#include "remote/client/modules.h"
#include "remote/client/request.h"
#include "remote/client/streams.h"

namespace resident::remote::client {
namespace {

constexpr uint64_t kPageSize = 4096;

void AddDeviceMemory(const AddressRanges::Range& range) {
  const std::unique_lock lock = TheSession().Lock();
  TheSession().device_memory.Add(range);
}

// Runs a call that frees the range at `address`. The range goes first, because another thread may
// be given its addresses before the call returns.
CUresult WithoutDeviceMemory(CUdeviceptr address, const auto& free) {
  std::unique_lock lock = TheSession().Lock();
  const std::optional<AddressRanges::Range> range = TheSession().device_memory.Find(address);
  TheSession().device_memory.Remove(address);
  lock.unlock();
  const bool is_known = range && range->start == address;
  const CUresult result = free(is_known);
  if (result != CUDA_SUCCESS && is_known) AddDeviceMemory(*range);
  return result;
}

CUresult AddPinned(const AddressRanges::Range& range) {
  const std::unique_lock lock = TheSession().Lock();
  AddressRanges& pinned = TheSession().pinned_memory;
  if (pinned.FindOverlap(range.start, range.end)) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  pinned.Add(range);
  return CUDA_SUCCESS;
}

// It waits first, because a copy may still use the memory.
bool RemovePinned(void* pointer, bool is_allocated) {
  SynchronizeIfBusy();
  const auto address = std::bit_cast<uint64_t>(pointer);
  const std::unique_lock lock = TheSession().Lock();
  const std::optional<AddressRanges::Range> range = TheSession().pinned_memory.Find(address);
  if (!range || range->start != address || range->is_allocated != is_allocated) return false;
  TheSession().pinned_memory.Remove(address);
  return true;
}

CUresult CheckIsPlainDeviceMemory(const CUmemAllocationProp* properties) {
  if (!properties || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
      properties->requestedHandleTypes || properties->allocFlags.compressionType ||
      properties->allocFlags.usage) {
    return Unsupported("host, shareable, compressed or sparse memory");
  }
  return CheckDevice(properties->location.id);
}

bool IsMappedHere(uint64_t address) {
  unsigned char is_in_memory = 0;
  return mincore(std::bit_cast<void*>(address / kPageSize * kPageSize), 1, &is_in_memory) == 0;
}

}  // namespace

CUresult Allocate(CUdeviceptr* address, size_t size) {
  if (!address) return CUDA_ERROR_INVALID_VALUE;
  *address = 0;
  if (size == 0) return CheckDevice(0);
  PreloadModules();
  uint32_t wants_offers = 0;
  RETURN_IF_FAILED(Call<Op::Allocate>(size, address, &wants_offers));
  AddDeviceMemory({*address, *address + size, wants_offers != 0});
  return CUDA_SUCCESS;
}

CUresult AllocatePitched(CUdeviceptr* address, size_t* pitch, size_t width, size_t height,
                         unsigned /*element_size*/) {
  constexpr size_t kPitchAlignment = 512;
  size_t size = 0;
  if (!pitch) return CUDA_ERROR_INVALID_VALUE;
  *pitch = RoundUp(width, kPitchAlignment);
  if (*pitch < width || __builtin_mul_overflow(*pitch, height, &size)) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  return Allocate(address, size);
}

CUresult AllocateAsync(CUdeviceptr* address, size_t size, CUstream stream) {
  if (!address || size == 0) return Allocate(address, size);
  RETURN_IF_FAILED(Call<Op::AllocateAsync>(size, stream, address));
  AddDeviceMemory({*address, *address + size});
  return CUDA_SUCCESS;
}

// The driver's own wait for the device would hold up the program's other threads.
CUresult Free(CUdeviceptr address) {
  if (address == 0) return CheckDevice(0);
  RETURN_IF_FAILED(SynchronizeIfBusy());
  return WithoutDeviceMemory(address, [&](bool) { return Call<Op::Free>(address); });
}

CUresult FreeAsync(CUdeviceptr address, CUstream stream) {
  if (address == 0) return CheckDevice(0);
  return WithoutDeviceMemory(address, [&](bool is_known) {
    return CallOrWait<Op::FreeAsync>(!is_known, address, stream);
  });
}

CUresult AllocatePinned(void** address, size_t size, unsigned flags) {
  RETURN_IF_FAILED(CheckDevice(0));
  if (!address) return CUDA_ERROR_INVALID_VALUE;
  if (flags & CU_MEMHOSTALLOC_DEVICEMAP) return Unsupported("mapped memory");
  *address = nullptr;
  if (size == 0) return CUDA_SUCCESS;
  if (posix_memalign(address, kPageSize, size) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
  const auto start = std::bit_cast<uint64_t>(*address);
  const std::unique_lock lock = TheSession().Lock();
  TheSession().pinned_memory.Add({.start = start, .end = start + size, .is_allocated = true});
  return CUDA_SUCCESS;
}

CUresult FreePinned(void* address) {
  if (address && !RemovePinned(address, /*is_allocated=*/true)) return CUDA_ERROR_INVALID_VALUE;
  std::free(address);
  return CheckDevice(0);
}

CUresult Pin(void* address, size_t size, unsigned flags) {
  RETURN_IF_FAILED(CheckDevice(0));
  if (!address || size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (flags & (CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_IOMEMORY)) {
    return Unsupported("mapped memory");
  }
  const auto start = std::bit_cast<uint64_t>(address);
  return AddPinned({start, start + size});
}

CUresult Unpin(void* address) {
  if (RemovePinned(address, /*is_allocated=*/false)) return CheckDevice(0);
  return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}

CUresult GetGranularity(size_t* granularity, const CUmemAllocationProp* properties,
                        CUmemAllocationGranularity_flags kind) {
  RETURN_IF_FAILED(CheckIsPlainDeviceMemory(properties));
  return Call<Op::GetGranularity>(kind, granularity);
}

CUresult CreateAllocation(Allocation* allocation, size_t size,
                          const CUmemAllocationProp* properties, unsigned long long flags) {
  RETURN_IF_FAILED(CheckIsPlainDeviceMemory(properties));
  return flags ? CUDA_ERROR_INVALID_VALUE : Call<Op::CreateAllocation>(size, allocation);
}

CUresult ReserveAddresses(CUdeviceptr* address, size_t size, size_t alignment, CUdeviceptr wanted,
                          unsigned long long flags) {
  if (!address) return CUDA_ERROR_INVALID_VALUE;
  RETURN_IF_FAILED(Call<Op::cuMemAddressReserve>(address, size, alignment, wanted, flags));
  AddDeviceMemory({*address, *address + size});
  return CUDA_SUCCESS;
}

CUresult FreeAddresses(CUdeviceptr address, size_t size) {
  return WithoutDeviceMemory(address,
                             [&](bool) { return Call<Op::cuMemAddressFree>(address, size); });
}

CUresult Map(CUdeviceptr address, size_t size, size_t offset, Allocation allocation,
             unsigned long long flags) {
  return flags ? CUDA_ERROR_INVALID_VALUE : Call<Op::Map>(address, size, offset, allocation);
}

CUresult SetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* accesses,
                   size_t count) {
  for (const auto& [location, access] : std::span(accesses, count)) {
    if (location.type != CU_MEM_LOCATION_TYPE_DEVICE) return Unsupported("access for the host");
    RETURN_IF_FAILED(CheckDevice(location.id));
    RETURN_IF_FAILED(Call<Op::SetAccess>(address, size, access));
  }
  return CUDA_SUCCESS;
}

CUresult Locate(uint64_t address, Side& side) {
  if (!IsKnownDeviceMemory(Rows::Plain(address, 1))) {
    if (side == Side::kUnknown || IsPinned(address)) side = Side::kHost;
    return CUDA_SUCCESS;
  }
  if (side == Side::kDevice || !IsMappedHere(address)) side = Side::kDevice;
  if (side != Side::kUnknown) return CUDA_SUCCESS;
  return Unsupported("no direction, for an address that both machines use,");
}

CUresult GetPointerAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  RETURN_IF_FAILED(CheckDevice(0));
  Side side = Side::kUnknown;
  RETURN_IF_FAILED(Locate(std::bit_cast<uint64_t>(pointer), side));
  void* const same = const_cast<void*>(pointer);
  if (side == Side::kDevice) {
    *attributes = {.type = cudaMemoryTypeDevice, .devicePointer = same};
  } else if (IsPinned(std::bit_cast<uint64_t>(pointer))) {
    *attributes = {.type = cudaMemoryTypeHost, .hostPointer = same};
  } else {
    *attributes = {
        .type = cudaMemoryTypeUnregistered, .device = cudaInvalidDeviceId, .hostPointer = same};
  }
  return CUDA_SUCCESS;
}

bool IsKnownDeviceMemory(const Rows& rows) {
  const std::unique_lock lock = TheSession().Lock();
  const std::optional<AddressRanges::Range> range = TheSession().device_memory.Find(rows.address);
  return range && rows.end() > rows.address && rows.end() <= range->end;
}

bool IsPinned(uint64_t address) {
  const std::unique_lock lock = TheSession().Lock();
  return TheSession().pinned_memory.Find(address).has_value();
}

}  // namespace resident::remote::client

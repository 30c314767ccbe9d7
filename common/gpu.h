#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/device_id.h"
#include "common/driver.h"
#include "common/fd.h"
#include "common/owned.h"

namespace resident {

// A GPU as this process sees it. It must outlive what its methods return. Thread-safe. The methods
// that create, import, reserve and map memory, Granularity and SetAccess need no current context.
struct Gpu {
  // Returns the visible GPUs in ordinal order.
  static Result<std::vector<Gpu>> List(const Driver& driver);

  // These ask the driver for the settings that keep processes from sharing the GPU. Each fails with
  // DRIVER_FAILED and a message that names the setting. The methods below use them to explain a
  // failure.
  Status CheckComputeMode() const;
  Status CheckSharesMemory() const;

  // Retains the device's primary context, which is the one that the CUDA runtime uses.
  Result<Owned<CUcontext>> RetainContext() const;

  // Makes `context` current on this thread until the result is destroyed, on the same thread.
  Result<Owned<CUcontext>> Enter(CUcontext context) const;

  using Allocation = Owned<CUmemGenericAllocationHandle>;

  struct Segment {
    Allocation allocation;
    uint64_t size;
  };

  // Returns the allocation granularity. The sizes of segments and address ranges are multiples of
  // it.
  Result<uint64_t> Granularity() const;

  // Where a segment lies. Host memory is pinned, and on the NUMA node that is nearest to this GPU.
  enum class Location { kGpu, kHost };

  // GPU memory is usable for GPUDirect RDMA where the device allows that, as cuMemAlloc's is.
  Result<Segment> Create(uint64_t size, bool exportable, Location location = Location::kGpu) const;
  Result<std::vector<Segment>> Import(std::span<const SegmentFd> segments) const;

  // Reserves an address range without mapping memory into it.
  Result<Owned<CUdeviceptr>> Reserve(uint64_t size) const;

  // Maps segments back to back into reserved addresses. The mapping keeps the memory alive,
  // whatever becomes of `segments` or of the process that created them.
  Result<Owned<CUdeviceptr>> MapAt(CUdeviceptr start, std::span<const Segment> segments,
                                   bool writable) const;

  // Reserves an address range and maps the segments into it, as MapAt does.
  Result<Owned<CUdeviceptr>> Map(std::span<const Segment> segments, bool writable) const;

  // Sets what this GPU may do with a mapping, which may be of a peer's memory.
  Status SetAccess(CUdeviceptr start, uint64_t size, bool writable) const;

  Driver driver;
  CUdevice device = 0;
  int ordinal = 0;
  DeviceId id;
  std::string model;

  // Whether RDMA-capable memory works, once Create has found out.
  enum class Rdma { kUnknown, kWorks, kFails };
  std::shared_ptr<std::atomic<Rdma>> rdma = std::make_shared<std::atomic<Rdma>>();
};

}  // namespace resident

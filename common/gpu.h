#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/device_id.h"
#include "common/driver.h"
#include "common/fd.h"
#include "common/owned.h"

namespace resident {

// A GPU as this process sees it. It must outlive what its methods return. Thread-safe.
struct Gpu {
  // In the order of their ordinals.
  static Result<std::vector<Gpu>> List(const Driver& driver);

  // The device's primary context, which is the one that the CUDA runtime uses.
  Result<Owned<CUcontext>> RetainContext() const;

  // Makes `context` current on this thread until the result is destroyed, on the same thread.
  Result<Owned<CUcontext>> Enter(CUcontext context) const;

  using Allocation = Owned<CUmemGenericAllocationHandle>;
  Allocation Own(CUmemGenericAllocationHandle allocation) const;

  struct Segment {
    Allocation allocation;
    uint64_t size;
  };

  // Maps allocations back to back, which needs no context. The mapping keeps the memory alive,
  // whatever becomes of `segments` or of the process that created them.
  Result<Owned<CUdeviceptr>> Map(std::span<const Segment> segments, bool writable) const;

  Driver driver;
  CUdevice device = 0;
  int ordinal = 0;
  DeviceId id;
  std::string model;
};

}  // namespace resident

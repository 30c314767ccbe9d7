// Memory from the driver's virtual memory management, which GPUs and the host cache both use.
#pragma once

#include <vector>

#include "common/gpu.h"
#include "server/device/device.h"

namespace resident::server {

// Creating, importing and mapping such segments need no context. A segment's memory lives for as
// long as any descriptor or mapping of it does.
Result<DeviceBuffer::Segments> CreateVmmSegments(const Gpu& gpu, Gpu::Location location,
                                                 const std::vector<uint64_t>& sizes);
Result<DeviceBuffer::Segments> ImportVmmSegments(const Gpu& gpu, std::vector<Segment> handles);

// Maps the results of those two back to back, for `gpu`.
Result<Owned<CUdeviceptr>> MapVmmSegments(const Gpu& gpu, const DeviceBuffer::Segments& segments,
                                          bool writable);

// Reads any memory that `gpu` can reach, through a context of it.
DeviceBuffer::Reader ReaderThroughGpu(const Gpu& gpu, Owned<CUcontext> context,
                                      Owned<CUdeviceptr> mapping);

}  // namespace resident::server

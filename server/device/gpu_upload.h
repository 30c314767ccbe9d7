#pragma once

#include <memory>

#include "server/device/device.h"
#include "server/device/gpu_context.h"

namespace resident::server {

// Writes the `size` bytes at `mapping`. `gpu` and its `context` must outlive the result.
Result<std::unique_ptr<Upload>> OpenGpuUpload(const Gpu& gpu, GpuContext& context,
                                              Owned<CUdeviceptr> mapping, uint64_t size);

}  // namespace resident::server

#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "server/device/device.h"

namespace resident::server {

struct GpuOptions {
  uint64_t max_segment_size;                 // Of CUDA_VMM replicas.
  std::chrono::nanoseconds context_timeout;  // See GpuContext.
};

// Every GPU that the driver shows. Fails with DEVICE_NOT_VISIBLE if there is none.
Result<std::vector<std::unique_ptr<Device>>> OpenGpus(const GpuOptions& options);

}  // namespace resident::server

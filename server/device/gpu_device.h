#pragma once

#include <chrono>

#include "server/device/devices.h"

namespace resident::server {

struct GpuOptions {
  uint64_t max_segment_size;                 // Of all but CUDA_IPC replicas.
  std::chrono::nanoseconds context_timeout;  // See GpuContext.
};

// Every GPU that the driver shows, with the host and the host cache. Fails with DEVICE_NOT_VISIBLE
// if there is no GPU.
Result<Devices> OpenGpusAndHost(const GpuOptions& options);

}  // namespace resident::server

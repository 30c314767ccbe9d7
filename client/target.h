#pragma once

#include <span>
#include <string_view>

#include "common/gpu.h"

namespace resident::client {

// The GPUs of this process, by ordinal. They stay valid for its life. Fails with DEVICE_NOT_VISIBLE
// if there is none.
Result<std::span<const Gpu>> VisibleGpus();

// Where a dataset is to be mapped.
struct Target {
  // `device` is as resident.h describes it, and not empty. Only a GPU opens the driver.
  static Result<Target> Named(std::string_view device);

  DeviceId id() const { return gpu ? gpu->id : HostId(); }

  const Gpu* gpu = nullptr;  // Null for the host.
};

}  // namespace resident::client

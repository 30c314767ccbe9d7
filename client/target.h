#pragma once

#include <span>
#include <string_view>

#include "common/gpu.h"

namespace resident::client {

// Returns the GPUs that this process can see, in ordinal order. They stay valid for the life of the
// process. Fails with DEVICE_NOT_VISIBLE if there are none.
Result<std::span<const Gpu>> VisibleGpus();

// The device on which a dataset is to be mapped.
struct Target {
  // Parses `device`, which has a form that resident.h describes and is not empty. Opens the driver
  // only if `device` names a GPU.
  static Result<Target> Named(std::string_view device);

  DeviceId id() const { return gpu ? gpu->id : HostId(); }

  const Gpu* gpu = nullptr;  // Null for the host.
};

}  // namespace resident::client

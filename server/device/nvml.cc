#include "server/device/nvml.h"

#include <dlfcn.h>

namespace resident::server {

Nvml Nvml::Open() {
  Nvml nvml;
  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) return nvml;
  auto* initialise = reinterpret_cast<int (*)()>(dlsym(library, "nvmlInit_v2"));
  if (!initialise || initialise() != 0) return nvml;
  nvml.get_device_ =
      reinterpret_cast<decltype(get_device_)>(dlsym(library, "nvmlDeviceGetHandleByUUID"));
  nvml.get_memory_ =
      reinterpret_cast<decltype(get_memory_)>(dlsym(library, "nvmlDeviceGetMemoryInfo"));
  return nvml;
}

std::optional<Capacity> Nvml::CapacityOf(const DeviceId& gpu) const {
  void* device = nullptr;
  MemoryInfo memory{};
  if (!get_device_ || !get_memory_ || get_device_(gpu.text.c_str(), &device) != 0 ||
      get_memory_(device, &memory) != 0) {
    return std::nullopt;
  }
  return Capacity{.total = memory.total, .free = memory.free};
}

}  // namespace resident::server

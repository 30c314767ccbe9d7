#pragma once

#include <optional>

#include "server/device/device.h"

namespace resident::server {

// NVIDIA's management library, which unlike CUDA reports a GPU's free memory without a context.
// Cheap to copy, and thread-safe.
class Nvml {
 public:
  // If the library is missing, CapacityOf always returns nothing.
  static Nvml Open();

  std::optional<Capacity> CapacityOf(const DeviceId& gpu) const;

 private:
  struct MemoryInfo {  // nvmlMemory_t
    unsigned long long total, free, used;
  };

  int (*get_device_)(const char* uuid, void** device) = nullptr;
  int (*get_memory_)(void* device, MemoryInfo* memory) = nullptr;
};

}  // namespace resident::server

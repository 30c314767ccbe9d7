// The little of NVML that tells how much memory is free.
#include <array>

#include "tests/stand_in/machine.h"

namespace {

constexpr int kSuccess = 0;
constexpr int kNotFound = 6;

// A device's handle points to its number.
constexpr std::array<int, stand_in::kDeviceCount> kDevices = {0, 1};

struct MemoryInfo {
  unsigned long long total, free, used;
};

}  // namespace

extern "C" {

int nvmlInit_v2() { return kSuccess; }

int nvmlDeviceGetHandleByUUID(const char* uuid, const int** handle) {
  for (const int& device : kDevices) {
    if (stand_in::UuidText(device) != uuid) continue;
    *handle = &device;
    return kSuccess;
  }
  return kNotFound;
}

int nvmlDeviceGetMemoryInfo(const int* handle, MemoryInfo* memory) {
  const uint64_t used = stand_in::UsedBytes(*handle);
  *memory = {stand_in::kDeviceSize, stand_in::kDeviceSize - used, used};
  return kSuccess;
}

}  // extern "C"

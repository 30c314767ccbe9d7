// The two GPUs, which every process that loads this copy of the library shares. Their state is the
// directory that the library is in, so a test gets a machine of its own by copying it.
//
// A piece of GPU memory is a file there. It counts as used while a lock on it is held, and the
// kernel keeps that lock while any descriptor or mapping of it is left, in any process. That is how
// the real driver's memory behaves.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <optional>
#include <string>

#include "common/fd.h"

namespace stand_in {

inline constexpr int kDeviceCount = 2;
inline constexpr int kPinnedHost = kDeviceCount;  // Host memory from cuMemCreate has this number.
inline constexpr uint64_t kDeviceSize = 4ULL << 30;
inline constexpr uint64_t kContextSize = 526 << 20;
inline constexpr uint64_t kGranularity = 2 << 20;

// `device` is always the machine's number for it, whatever CUDA_VISIBLE_DEVICES says.
CUuuid UuidOf(int device);
std::string UuidText(int device);
uint64_t UsedBytes(int device);

struct Storage {
  bool is_for_rdma() const { return name.ends_with(".rdma"); }

  resident::Fd file;
  std::string name;
  int device;
  uint64_t size;
};

// Nothing if the device is full. New memory is not all zeros, and neither is a real GPU's.
std::optional<Storage> CreateStorage(int device, uint64_t size, bool for_rdma = false);

// These give nothing for what is not GPU memory that is in use.
std::optional<Storage> StorageOfDescriptor(int descriptor);
std::optional<Storage> StorageNamed(const std::string& name);

// The target of the test's link setting.NAME, a number that makes the driver behave like another
// one.
int64_t Setting(const std::string& name, int64_t otherwise);

// Obeys a test's files: PID.FUNCTION.fail makes it return true, and PID.FUNCTION.hang makes it
// create PID.FUNCTION.hanging and block until the first is removed.
bool IsToldToFail(const std::string& function);

}  // namespace stand_in

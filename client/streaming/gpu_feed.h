#pragma once

#include <array>
#include <memory>

#include "client/streaming/kernels.h"
#include "common/gpu.h"

namespace resident::client {

// A feed's resources in a CUDA context: the board's device address, a ledger, and the library's
// kernels. All of its work must have finished before it is destroyed. Thread-safe.
class GpuFeed {
 public:
  enum Kernel : uint8_t { kWait, kPrefetch, kGather };

  // Gives `feed` a copy of `ledger`, and replaces its board address with the device address.
  static Result<std::unique_ptr<GpuFeed>> Open(const Gpu& gpu, std::span<const uint64_t> ledger,
                                               resident_feed& feed);

  explicit GpuFeed(const Gpu& gpu) : gpu_(gpu) {}
  ~GpuFeed();

  Status Launch(Kernel kernel, Job job, void* stream) const;
  Status Synchronize(void* stream) const;

 private:
  Status Prepare(std::span<const uint64_t> ledger, resident_feed& feed);

  const Gpu& gpu_;
  Owned<CUcontext> context_;
  void* registered_ = nullptr;
  CUdeviceptr ledger_ = 0;
  CUmodule module_ = nullptr;
  std::array<CUfunction, 3> kernels_{};
};

}  // namespace resident::client

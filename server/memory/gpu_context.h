#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <semaphore>
#include <thread>
#include <vector>

#include "common/gpu.h"
#include "server/memory/device.h"

namespace resident::server {

// The server's CUDA context on one GPU, with the pinned buffers that belong to it. A context costs
// about half a GiB of GPU memory and a few hundred milliseconds to make, so it is made when needed
// and dropped after `timeout` without use. Thread-safe.
class GpuContext {
 public:
  GpuContext(const Gpu& gpu, std::chrono::nanoseconds timeout);
  ~GpuContext();

  // The context, which exists for at least as long as the result does.
  Result<Owned<CUcontext>> Use();

  // As Upload::Write, through a pinned block. The caller must have a Use.
  Status Write(CUdeviceptr address, uint64_t size, const Upload::Writer& writer);

  bool exists() const { return exists_; }

 private:
  struct Staging;

  Result<std::unique_ptr<Staging>> TakeStaging();
  void Return(std::unique_ptr<Staging> staging);
  Status Await(CUstream stream) const;
  void DropWhenIdle(const std::stop_token& stop);
  void Drop();

  const Gpu& gpu_;
  const std::chrono::nanoseconds timeout_;
  std::atomic<bool> exists_ = false;

  // Each thread that writes has a pinned block, and past this many they take turns.
  std::counting_semaphore<> pinned_blocks_{64};

  std::mutex mutex_;
  std::condition_variable_any changed_;
  Owned<CUcontext> context_;
  std::vector<std::unique_ptr<Staging>> spare_;
  int users_ = 0;

  std::jthread dropper_;
};

}  // namespace resident::server

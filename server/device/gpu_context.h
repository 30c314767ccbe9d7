#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "common/gpu.h"
#include "server/device/staging_pool.h"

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

  // The caller must have a Use for as long as it keeps this.
  Result<StagingPool*> staging_pool();

  bool exists() const { return exists_; }

 private:
  void DropWhenIdle(const std::stop_token& stop);
  void Drop();

  const Gpu& gpu_;
  const std::chrono::nanoseconds timeout_;
  std::atomic<bool> exists_ = false;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  Owned<CUcontext> context_;
  std::unique_ptr<StagingPool> staging_pool_;
  int users_ = 0;

  std::jthread dropper_;
};

}  // namespace resident::server

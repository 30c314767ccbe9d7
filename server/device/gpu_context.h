#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <thread>

#include "common/gpu.h"
#include "server/base/mutex.h"
#include "server/device/gpu_digest.h"

namespace resident::server {

// The server's CUDA context on one GPU, with the pinned buffers that belong to it. A context costs
// about half a GiB of GPU memory and a few hundred milliseconds to create, so it is created on
// demand and destroyed after `timeout` without use. It stays while any reader is suspended, since
// creating it would double the time of a resume. Thread-safe.
class GpuContext {
 public:
  GpuContext(const Gpu& gpu, std::chrono::nanoseconds timeout, Quota suspended_readers);

  // Returns the context, which exists for at least as long as the result does.
  Result<Owned<CUcontext>> Use();

  // The caller must keep a result of Use for as long as it uses the pool.
  Result<StagingPool*> staging_pool();

  // The same holds for the hasher. Fails if the driver cannot run its kernel.
  Result<const GpuHasher*> hasher();

  bool exists() const { return exists_; }

 private:
  void DestroyWhenIdle(const CancellationToken& stop);
  void Destroy() REQUIRES(mutex_);

  const Gpu& gpu_;
  const std::chrono::nanoseconds timeout_;
  const Quota suspended_readers_;
  std::atomic<bool> exists_ = false;

  Mutex mutex_;
  CondVar changed_;
  Owned<CUcontext> context_ GUARDED_BY(mutex_);
  std::unique_ptr<StagingPool> staging_pool_ GUARDED_BY(mutex_);
  std::unique_ptr<GpuHasher> hasher_ GUARDED_BY(mutex_);
  int users_ GUARDED_BY(mutex_) = 0;

  std::jthread idle_timer_;
};

}  // namespace resident::server

#include "server/device/gpu_context.h"

namespace resident::server {

GpuContext::GpuContext(const Gpu& gpu, std::chrono::nanoseconds timeout)
    : gpu_(gpu),
      timeout_(timeout),
      idle_timer_([this](const CancellationToken& stop) { DestroyWhenIdle(stop); }) {}

Result<Owned<CUcontext>> GpuContext::Use() {
  const MutexLock lock(mutex_);
  if (!exists_) {
    ASSIGN_OR_RETURN(context_, gpu_.RetainContext());
    exists_ = true;
  }
  ++users_;
  changed_.NotifyAll();
  return Owned<CUcontext>(context_.get(), [this](CUcontext) {
    const MutexLock lock(mutex_);
    --users_;
    changed_.NotifyAll();
  });
}

Result<StagingPool*> GpuContext::staging_pool() {
  const MutexLock lock(mutex_);
  if (!staging_pool_) {
    ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu_.Enter(context_.get()));
    ASSIGN_OR_RETURN(staging_pool_, StagingPool::Open(gpu_.driver));
  }
  return staging_pool_.get();
}

void GpuContext::DestroyWhenIdle(const CancellationToken& stop) {
  const MutexLock lock(mutex_);
  while (!stop.stop_requested()) {
    const Time deadline = exists_ && users_ == 0 ? Now() + timeout_ : Time::max();
    // Every use notifies, so a wait that ends without a notification saw no use.
    if (!changed_.Wait(mutex_, stop, deadline) && Now() >= deadline) Destroy();
  }
  if (exists_) Destroy();
}

void GpuContext::Destroy() {
  {
    const Result<Owned<CUcontext>> entered = gpu_.Enter(context_.get());
    staging_pool_.reset();
  }
  context_ = {};
  exists_ = false;
}

}  // namespace resident::server

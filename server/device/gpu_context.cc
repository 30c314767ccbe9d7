#include "server/device/gpu_context.h"

namespace resident::server {

GpuContext::GpuContext(const Gpu& gpu, std::chrono::nanoseconds timeout)
    : gpu_(gpu),
      timeout_(timeout),
      dropper_([this](const std::stop_token& stop) { DropWhenIdle(stop); }) {}

GpuContext::~GpuContext() = default;

Result<Owned<CUcontext>> GpuContext::Use() {
  const std::scoped_lock lock(mutex_);
  if (!exists_) {
    ASSIGN_OR_RETURN(context_, gpu_.RetainContext());
    exists_ = true;
  }
  ++users_;
  changed_.notify_all();
  return Owned<CUcontext>(context_.get(), [this](CUcontext) {
    const std::scoped_lock lock(mutex_);
    --users_;
    changed_.notify_all();
  });
}

Result<StagingPool*> GpuContext::staging_pool() {
  const std::scoped_lock lock(mutex_);
  if (!staging_pool_) {
    ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu_.Enter(context_.get()));
    ASSIGN_OR_RETURN(staging_pool_, StagingPool::Open(gpu_.driver));
  }
  return staging_pool_.get();
}

void GpuContext::DropWhenIdle(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return exists_ && users_ == 0; })) {
    if (!changed_.wait_for(lock, stop, timeout_, [this] { return users_ > 0; })) Drop();
  }
}

void GpuContext::Drop() {
  {
    const Result<Owned<CUcontext>> entered = gpu_.Enter(context_.get());
    staging_pool_.reset();
  }
  context_ = {};
  exists_ = false;
}

}  // namespace resident::server

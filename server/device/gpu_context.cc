#include "server/device/gpu_context.h"

namespace resident::server {
namespace {

constexpr Duration kSuspensionPollInterval = std::chrono::seconds(1);

}  // namespace

GpuContext::GpuContext(const Gpu& gpu, std::chrono::nanoseconds timeout, Quota suspended_readers)
    : gpu_(gpu),
      timeout_(timeout),
      suspended_readers_(std::move(suspended_readers)),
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

Result<const GpuHasher*> GpuContext::hasher() {
  ASSIGN_OR_RETURN(StagingPool* const pool, staging_pool());
  const MutexLock lock(mutex_);
  if (!hasher_) {
    ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu_.Enter(context_.get()));
    ASSIGN_OR_RETURN(hasher_, GpuHasher::Open(gpu_.driver, *pool));
  }
  return hasher_.get();
}

void GpuContext::DestroyWhenIdle(const CancellationToken& stop) {
  const MutexLock lock(mutex_);
  while (!stop.stop_requested()) {
    // The end of a suspension wakes nobody, so it is noticed at the next of these deadlines.
    const Duration pause = suspended_readers_.used()
                               ? std::max<Duration>(timeout_, kSuspensionPollInterval)
                               : timeout_;
    const Time deadline = exists_ && users_ == 0 ? Now() + pause : Time::max();
    // Every use notifies, so a wait that ends without a notification saw no use.
    const bool was_idle = !changed_.Wait(mutex_, stop, deadline) && Now() >= deadline;
    if (was_idle && suspended_readers_.used() == 0) Destroy();
  }
  if (exists_) Destroy();
}

void GpuContext::Destroy() {
  {
    const Result<Owned<CUcontext>> entered = gpu_.Enter(context_.get());
    hasher_.reset();
    staging_pool_.reset();
  }
  context_ = {};
  exists_ = false;
}

}  // namespace resident::server

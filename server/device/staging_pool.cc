#include "server/device/staging_pool.h"

#include <chrono>
#include <thread>

namespace resident::server {
namespace {

// One for each copy worker, and a few in the link's queue. With fewer the link runs dry, and more
// no longer fit the processor's cache, so that the host's memory becomes the limit.
constexpr size_t kEnoughBlocks = 22;

// A block takes the copy engine about this long.
constexpr std::chrono::microseconds kSpinTime{60};
constexpr std::chrono::microseconds kNap{30};

}  // namespace

Result<std::unique_ptr<StagingPool>> StagingPool::Open(const Driver& driver) {
  CUstream stream = nullptr;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
  return std::make_unique<StagingPool>(driver, Owned<CUstream>(stream, driver.cuStreamDestroy));
}

Status StagingPool::Write(CUdeviceptr address, uint64_t size, const Upload::Fill& fill) {
  writers_.acquire();
  Staging staging;
  const Owned<Staging*> returned(&staging, [this](Staging* used) {
    const std::scoped_lock lock(mutex_);
    if (used->block.get()) sent_.push_back(std::move(*used));
    --filling_;
    writers_.release();
  });
  ASSIGN_OR_RETURN(staging, Take());
  RETURN_IF_ERROR(Await(staging.sent.get()));
  auto* block = static_cast<std::byte*>(staging.block.get());
  RETURN_IF_ERROR(fill({block, size}));
  RETURN_IF_ERROR(CALL_DRIVER(driver_, cuMemcpyHtoDAsync, address, block, size, stream_.get()));
  return CALL_DRIVER(driver_, cuEventRecord, staging.sent.get(), stream_.get());
}

Status StagingPool::Drain() { return CALL_DRIVER(driver_, cuStreamSynchronize, stream_.get()); }

// The oldest block, unless that is still on its way and there may be another.
Result<StagingPool::Staging> StagingPool::Take() {
  std::unique_lock lock(mutex_);
  const bool enough = sent_.size() + filling_++ >= kEnoughBlocks;
  if (sent_.empty() ||
      (!enough && driver_.cuEventQuery(sent_.front().sent.get()) != CUDA_SUCCESS)) {
    lock.unlock();
    return Pin();
  }
  Staging oldest = std::move(sent_.front());
  sent_.pop_front();
  return oldest;
}

Result<StagingPool::Staging> StagingPool::Pin() const {
  void* block = nullptr;
  RETURN_IF_ERROR(CALL_DRIVER(driver_, cuMemHostAlloc, &block, kBlockSize, 0));
  Staging staging{.block = {block, driver_.cuMemFreeHost}};
  CUevent event = nullptr;
  RETURN_IF_ERROR(CALL_DRIVER(driver_, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
  staging.sent = {event, driver_.cuEventDestroy};
  return staging;
}

// The driver's own waits either spin throughout, or are slower.
Status StagingPool::Await(CUevent event) const {
  const auto spin_until = std::chrono::steady_clock::now() + kSpinTime;
  for (;;) {
    const CUresult result = driver_.cuEventQuery(event);
    if (result != CUDA_ERROR_NOT_READY) return driver_.Check(result, "cuEventQuery");
    if (std::chrono::steady_clock::now() > spin_until) std::this_thread::sleep_for(kNap);
  }
}

}  // namespace resident::server

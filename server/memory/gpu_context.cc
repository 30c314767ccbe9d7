#include "server/memory/gpu_context.h"

namespace resident::server {

// Enough for the crew and as many callers. Pinning is slow, so these are kept between loads.
constexpr size_t kMaxSpareStagings = 32;

// A block takes the copy engine about this long when it has no queue.
constexpr std::chrono::microseconds kSpinTime{60};
constexpr std::chrono::microseconds kNap{30};

// One block a thread, and not two that alternate: it then stays in the core's cache, and the other
// threads keep the link busy.
struct GpuContext::Staging {
  Owned<void*> block;
  Owned<CUstream> stream;
};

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

Status GpuContext::Write(CUdeviceptr address, uint64_t size, const Upload::Writer& writer) {
  pinned_blocks_.acquire();
  const Owned<int> counted(1, [this](int count) { pinned_blocks_.release(count); });
  ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu_.Enter(context_.get()));
  ASSIGN_OR_RETURN(std::unique_ptr<Staging> staging, TakeStaging());
  auto* block = static_cast<std::byte*>(staging->block.get());
  CUstream stream = staging->stream.get();
  RETURN_IF_ERROR(writer.fill({block, size}));
  RETURN_IF_ERROR(CALL_DRIVER(gpu_.driver, cuMemcpyHtoDAsync, address, block, size, stream));
  writer.meanwhile();
  RETURN_IF_ERROR(Await(stream));
  Return(std::move(staging));
  return {};
}

// The driver's own waits either spin throughout, or wake too late to keep the link busy.
Status GpuContext::Await(CUstream stream) const {
  const auto spin_until = std::chrono::steady_clock::now() + kSpinTime;
  for (;;) {
    const CUresult result = gpu_.driver.cuStreamQuery(stream);
    if (result != CUDA_ERROR_NOT_READY) return gpu_.driver.Check(result, "cuStreamQuery");
    if (std::chrono::steady_clock::now() > spin_until) std::this_thread::sleep_for(kNap);
  }
}

Result<std::unique_ptr<GpuContext::Staging>> GpuContext::TakeStaging() {
  if (const std::scoped_lock lock(mutex_); !spare_.empty()) {
    std::unique_ptr<Staging> spare = std::move(spare_.back());
    spare_.pop_back();
    return spare;
  }
  const Driver& driver = gpu_.driver;
  auto staging = std::make_unique<Staging>();
  void* block = nullptr;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuMemHostAlloc, &block, kBlockSize, 0));
  staging->block = {block, driver.cuMemFreeHost};
  CUstream stream = nullptr;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
  staging->stream = {stream, driver.cuStreamDestroy};
  return staging;
}

void GpuContext::Return(std::unique_ptr<Staging> staging) {
  const std::scoped_lock lock(mutex_);
  if (spare_.size() < kMaxSpareStagings) spare_.push_back(std::move(staging));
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
    spare_.clear();
  }
  context_ = {};
  exists_ = false;
}

}  // namespace resident::server

#include "server/memory/gpu_context.h"

#include <array>

namespace resident::server {

// Enough for one load at full speed. Pinning is slow, so these are kept between loads.
constexpr size_t kMaxSpareStagings = 16;

// Two pinned blocks and a stream: one block is filled while the copy engine takes the other.
struct GpuContext::Staging {
  Owned<void*> blocks;
  Owned<CUstream> stream;
  std::array<Owned<CUevent>, 2> sent;
};

class GpuContext::PinnedLane final : public Lane {
 public:
  PinnedLane(GpuContext& context, Owned<CUcontext> entered, std::unique_ptr<Staging> staging,
             CUdeviceptr start)
      : context_(context),
        driver_(context.gpu_.driver),
        entered_(std::move(entered)),
        staging_(std::move(staging)),
        start_(start) {}

  // After a failed load, copies may still be on their way to memory that is about to be freed.
  ~PinnedLane() override {
    if (Drain()) context_.Return(std::move(staging_));
  }

  Result<std::span<std::byte>> Stage(uint64_t offset, uint64_t size) override {
    turn_ = 1 - turn_;
    RETURN_IF_ERROR(CALL_DRIVER(driver_, cuEventSynchronize, staging_->sent[turn_].get()));
    offset_ = offset;
    staged_ = {static_cast<std::byte*>(staging_->blocks.get()) + (turn_ * kBlockSize), size};
    return staged_;
  }

  Status Send() override {
    CUstream stream = staging_->stream.get();
    RETURN_IF_ERROR(CALL_DRIVER(driver_, cuMemcpyHtoDAsync, start_ + offset_, staged_.data(),
                                staged_.size(), stream));
    return CALL_DRIVER(driver_, cuEventRecord, staging_->sent[turn_].get(), stream);
  }

  Status Drain() override {
    return CALL_DRIVER(driver_, cuStreamSynchronize, staging_->stream.get());
  }

 private:
  GpuContext& context_;
  const Driver& driver_;
  const Owned<CUcontext> entered_;
  std::unique_ptr<Staging> staging_;
  const CUdeviceptr start_;
  size_t turn_ = 0;
  uint64_t offset_ = 0;
  std::span<std::byte> staged_;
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

Result<std::unique_ptr<Lane>> GpuContext::OpenLane(CUdeviceptr start) {
  ASSIGN_OR_RETURN(Owned<CUcontext> entered, gpu_.Enter(context_.get()));
  ASSIGN_OR_RETURN(std::unique_ptr<Staging> staging, TakeStaging());
  return std::make_unique<PinnedLane>(*this, std::move(entered), std::move(staging), start);
}

Result<std::unique_ptr<GpuContext::Staging>> GpuContext::TakeStaging() {
  if (const std::scoped_lock lock(mutex_); !spare_.empty()) {
    std::unique_ptr<Staging> spare = std::move(spare_.back());
    spare_.pop_back();
    return spare;
  }
  const Driver& driver = gpu_.driver;
  auto staging = std::make_unique<Staging>();
  void* blocks = nullptr;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuMemHostAlloc, &blocks, 2 * kBlockSize, 0));
  staging->blocks = {blocks, driver.cuMemFreeHost};
  CUstream stream = nullptr;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
  staging->stream = {stream, driver.cuStreamDestroy};
  for (Owned<CUevent>& sent : staging->sent) {
    CUevent event = nullptr;
    RETURN_IF_ERROR(CALL_DRIVER(driver, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
    sent = {event, driver.cuEventDestroy};
  }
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

#include "server/device/staging_pool.h"

#include <chrono>
#include <thread>

#include "server/device/heap_buffer.h"

namespace resident::server {
namespace {

// The pool keeps a buffer for each of a load's threads, and a few for the link's queue. With fewer
// the link runs dry. More overflow the processor's cache, so that memory bandwidth is the limit.
constexpr size_t kBuffersForThreads = 16;
constexpr size_t kKeptBuffers = kBuffersForThreads + 6;

// The copy engine takes about this long for a block.
constexpr std::chrono::microseconds kSpinTime{60};
constexpr std::chrono::microseconds kSleepTime{30};

}  // namespace

Result<std::unique_ptr<StagingPool>> StagingPool::Open(const Driver& driver) {
  CUstream stream = nullptr;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
  return std::make_unique<StagingPool>(driver, Owned<CUstream>(stream, driver.cuStreamDestroy));
}

Status StagingPool::Write(CUdeviceptr address, uint64_t size, const Upload::Fill& fill) {
  if (const auto direct = direct_writers_.TryCharge(1)) return WritePinned(address, size, fill);
  return FillOnHeapThenWrite(size, fill, [&](const Upload::Fill& copy) {
    copy_slots_.acquire();
    const Owned<int> slot(1, [this](int count) { copy_slots_.release(count); });
    return WritePinned(address, size, copy);
  });
}

Status StagingPool::Read(CUdeviceptr address, uint64_t size, const Upload::Fill& use) {
  ASSIGN_OR_RETURN(const Owned<Buffer> borrowed, BorrowBuffer());
  const Buffer& buffer = borrowed.get();
  auto* bytes = static_cast<std::byte*>(buffer.memory.get());
  RETURN_IF_ERROR(CALL_DRIVER(driver_, cuMemcpyDtoHAsync, bytes, address, size, stream_.get()));
  const Status copied =
      CALL_DRIVER(driver_, cuEventRecord, buffer.copied.get(), stream_.get()).and_then([&] {
        return AwaitEvent(buffer.copied.get());
      });
  if (copied) return use({bytes, size});
  std::ignore = Drain();  // The caller is about to unmap what the copy may still be reading.
  return copied;
}

Status StagingPool::Drain() { return CALL_DRIVER(driver_, cuStreamSynchronize, stream_.get()); }

Status StagingPool::WithBuffer(const Upload::Fill& use) {
  ASSIGN_OR_RETURN(const Owned<Buffer> borrowed, BorrowBuffer());
  return use({static_cast<std::byte*>(borrowed.get().memory.get()), kBlockSize});
}

// Returns a buffer whose last copy has finished.
Result<Owned<StagingPool::Buffer>> StagingPool::BorrowBuffer() {
  Result<Buffer> taken = TakeBuffer();
  Owned<Buffer> borrowed(taken ? std::move(*taken) : Buffer(),
                         std::bind_front(&StagingPool::ReturnBuffer, this));
  if (!taken) return Failure(taken.error());
  RETURN_IF_ERROR(AwaitEvent(borrowed.get().copied.get()));
  return borrowed;
}

Status StagingPool::WritePinned(CUdeviceptr address, uint64_t size, const Upload::Fill& fill) {
  ASSIGN_OR_RETURN(const Owned<Buffer> borrowed, BorrowBuffer());
  const Buffer& buffer = borrowed.get();
  auto* bytes = static_cast<std::byte*>(buffer.memory.get());
  RETURN_IF_ERROR(fill({bytes, size}));
  RETURN_IF_ERROR(CALL_DRIVER(driver_, cuMemcpyHtoDAsync, address, bytes, size, stream_.get()));
  return CALL_DRIVER(driver_, cuEventRecord, buffer.copied.get(), stream_.get());
}

// Reuses the oldest buffer, unless its copy is unfinished and the pool has too few. Buffers that
// hanging writers hold do not count against those for the link's queue.
Result<StagingPool::Buffer> StagingPool::TakeBuffer() {
  {
    const MutexLock lock(mutex_);
    const bool enough = returned_.size() + std::min(taken_++, kBuffersForThreads) >= kKeptBuffers;
    if (!returned_.empty() &&
        (enough || driver_.cuEventQuery(returned_.front().copied.get()) == CUDA_SUCCESS)) {
      Buffer oldest = std::move(returned_.front());
      returned_.pop_front();
      return oldest;
    }
  }
  return AllocateBuffer();
}

// Frees the oldest buffer if the pool has too many. `buffer` is empty if TakeBuffer failed.
void StagingPool::ReturnBuffer(Buffer buffer) {
  Buffer surplus;
  {
    const MutexLock lock(mutex_);
    --taken_;
    if (buffer.memory.get()) returned_.push_back(std::move(buffer));
    if (returned_.size() <= kKeptBuffers) return;
    surplus = std::move(returned_.front());
    returned_.pop_front();
  }
  std::ignore = AwaitEvent(surplus.copied.get());
}

Result<StagingPool::Buffer> StagingPool::AllocateBuffer() const {
  void* memory = nullptr;
  RETURN_IF_ERROR(CALL_DRIVER(driver_, cuMemHostAlloc, &memory, kBlockSize, 0));
  Buffer buffer{.memory = {memory, driver_.cuMemFreeHost}};
  CUevent event = nullptr;
  RETURN_IF_ERROR(CALL_DRIVER(driver_, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
  buffer.copied = {event, driver_.cuEventDestroy};
  return buffer;
}

// Spins briefly and then sleeps. The driver's own waits either spin throughout or are slower.
Status StagingPool::AwaitEvent(CUevent event) const {
  const auto spin_until = Now() + kSpinTime;
  for (;;) {
    const CUresult result = driver_.cuEventQuery(event);
    if (result != CUDA_ERROR_NOT_READY) return driver_.Check(result, "cuEventQuery");
    if (Now() > spin_until) std::this_thread::sleep_for(kSleepTime);
  }
}

}  // namespace resident::server

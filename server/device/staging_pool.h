#pragma once

#include <deque>
#include <memory>
#include <semaphore>

#include "common/gpu.h"
#include "server/base/mutex.h"
#include "server/base/quota.h"
#include "server/device/device.h"

namespace resident::server {

// Copies blocks to a GPU through pinned staging buffers: while the copy engine reads one buffer,
// the writer fills the next. Pinning is slow, so the pool keeps as many buffers as the link needs.
// No writer waits for another writer's `fill`, and at most 78 buffers are pinned.
//
// The pool's CUDA context must be current for every call, and for its destruction. Thread-safe.
class StagingPool {
 public:
  static Result<std::unique_ptr<StagingPool>> Open(const Driver& driver);

  StagingPool(const Driver& driver, Owned<CUstream> stream)
      : driver_(driver), stream_(std::move(stream)) {}

  // Has `fill` write at most a block, and queues the copy of those bytes to `address`.
  Status Write(CUdeviceptr address, uint64_t size, const Upload::Fill& fill);

  // Copies at most a block from `address`, and lends `use` those bytes.
  Status Read(CUdeviceptr address, uint64_t size, const Upload::Fill& use);

  // Lends `use` a pinned buffer of one block.
  Status WithBuffer(const Upload::Fill& use);

  // Waits until all earlier writes have reached the GPU.
  Status Drain();

 private:
  struct Buffer {
    Owned<void*> memory;
    Owned<CUevent> copied;
  };

  Result<Owned<Buffer>> BorrowBuffer();
  Status WritePinned(CUdeviceptr address, uint64_t size, const Upload::Fill& fill);
  Result<Buffer> TakeBuffer();
  void ReturnBuffer(Buffer buffer);
  Result<Buffer> AllocateBuffer() const;
  Status AwaitEvent(CUevent event) const;

  const Driver& driver_;
  const Owned<CUstream> stream_;

  // Writers that fill a pinned buffer directly, and may hold it for as long as their source hangs.
  Quota direct_writers_{64};

  // Further writers fill ordinary memory, and then take turns to copy that to a pinned buffer.
  std::counting_semaphore<> copy_slots_{8};

  Mutex mutex_;
  std::deque<Buffer> returned_ GUARDED_BY(mutex_);  // Oldest first. Their copies may be unfinished.
  size_t taken_ GUARDED_BY(mutex_) = 0;
};

}  // namespace resident::server

#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <semaphore>

#include "common/gpu.h"
#include "server/device/device.h"

namespace resident::server {

// Carries blocks to a GPU through pinned memory: while the copy engine takes one, its thread fills
// the next. It pins only as many as the link's queue needs, and keeps them, since pinning is slow.
// Its context must be current for every call, and for its destruction. Thread-safe.
class StagingPool {
 public:
  static Result<std::unique_ptr<StagingPool>> Open(const Driver& driver);

  StagingPool(const Driver& driver, Owned<CUstream> stream)
      : driver_(driver), stream_(std::move(stream)) {}

  // As Upload::Write.
  Status Write(CUdeviceptr address, uint64_t size, const Upload::Fill& fill);

  // Waits until all that was written before has arrived.
  Status Drain();

 private:
  struct Staging {
    Owned<void*> block;
    Owned<CUevent> sent;
  };

  Result<Staging> Take();
  Result<Staging> Pin() const;
  Status Await(CUevent event) const;

  const Driver& driver_;
  const Owned<CUstream> stream_;
  std::counting_semaphore<> writers_{64};  // Past this many they take turns.

  std::mutex mutex_;
  std::deque<Staging> sent_;  // The oldest first.
  size_t filling_ = 0;
};

}  // namespace resident::server

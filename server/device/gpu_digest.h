#pragma once

#include <memory>

#include "common/digest.h"
#include "server/device/staging_pool.h"

namespace resident::server {

// Hashes whole blocks with a kernel, and gives the values that HashOf would. Its CUDA context must
// be current for every call, and for its destruction. Thread-safe.
class GpuHasher {
 public:
  // Fails if the driver cannot run the kernel. `staging_pool` must outlive the result.
  static Result<std::unique_ptr<GpuHasher>> Open(const Driver& driver, StagingPool& staging_pool);

  GpuHasher(const Driver& driver, StagingPool& staging_pool, Owned<CUmodule> module,
            CUfunction kernel)
      : driver_(driver), staging_pool_(staging_pool), module_(std::move(module)), kernel_(kernel) {}

  Result<Digest> HashBlocks(CUdeviceptr start, uint64_t count) const;

 private:
  const Driver& driver_;
  StagingPool& staging_pool_;
  const Owned<CUmodule> module_;
  CUfunction kernel_;
};

}  // namespace resident::server

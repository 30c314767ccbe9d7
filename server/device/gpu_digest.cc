#include "server/device/gpu_digest.h"

#include <algorithm>
#include <bit>

#include "server/device/digest_image.inc"
#include "server/device/digest_kernel.h"
#include "server/device/gpu_stream.h"

namespace resident::server {

static_assert(DigestJob::kBytesPerHash == kBlockSize);

Result<std::unique_ptr<GpuHasher>> GpuHasher::Open(const Driver& driver,
                                                   StagingPool& staging_pool) {
  CUmodule loaded = nullptr;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuModuleLoadData, &loaded, kImage));
  Owned<CUmodule> module(loaded, driver.cuModuleUnload);
  CUfunction kernel = nullptr;
  RETURN_IF_ERROR(
      CALL_DRIVER(driver, cuModuleGetFunction, &kernel, loaded, "resident_digest_kernel"));
  return std::make_unique<GpuHasher>(driver, staging_pool, std::move(module), kernel);
}

// The hashes go to a pinned staging buffer, because the GPU may be full.
Result<Digest> GpuHasher::HashBlocks(CUdeviceptr start, uint64_t count) const {
  Digest digest;
  const auto hash_more = [&](std::span<std::byte> buffer) -> Status {
    const uint64_t blocks = std::min(count - digest.size(), buffer.size() / sizeof(Hash));
    DigestJob job{std::bit_cast<const void*>(start + (digest.size() * kBlockSize)), buffer.data()};
    CopyDefaultSecret(job.secret);
    void* argument = &job;
    ASSIGN_OR_RETURN(const Owned<CUstream> stream, NewStream(driver_));
    RETURN_IF_ERROR(CALL_DRIVER(driver_, cuLaunchKernel, kernel_, blocks, 1, 1,
                                DigestJob::kThreadsPerHash, 1, 1, 0, stream.get(), &argument,
                                nullptr));
    RETURN_IF_ERROR(AwaitStream(driver_, stream.get()));
    std::copy_n(static_cast<const Hash*>(job.hashes), blocks, std::back_inserter(digest));
    return {};
  };
  while (digest.size() < count) RETURN_IF_ERROR(staging_pool_.WithBuffer(hash_more));
  return digest;
}

}  // namespace resident::server

#include "server/device/gpu_digest.h"

#include <bit>

#include "server/device/digest_image.inc"
#include "server/device/digest_kernel.h"
#include "server/device/gpu_stream.h"

namespace resident::server {

static_assert(DigestJob::kBytesPerHash == kBlockSize);

Result<Digest> DigestOnGpu(const Driver& driver, CUdeviceptr blocks, uint64_t count) {
  if (count == 0) return {};
  CUmodule loaded = nullptr;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuModuleLoadData, &loaded, kImage));
  const Owned<CUmodule> module(loaded, driver.cuModuleUnload);
  CUfunction kernel = nullptr;
  RETURN_IF_ERROR(
      CALL_DRIVER(driver, cuModuleGetFunction, &kernel, loaded, "resident_digest_kernel"));

  // The hashes go to pinned memory, because the GPU may be full.
  DigestJob job{.blocks = std::bit_cast<const void*>(blocks)};
  CopyDefaultSecret(job.secret);
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuMemHostAlloc, &job.hashes, count * sizeof(Hash), 0));
  const Owned<void*> hashes(job.hashes, driver.cuMemFreeHost);

  RETURN_IF_ERROR(RunOnNewStream(driver, [&](CUstream stream) {
    void* argument = &job;
    return CALL_DRIVER(driver, cuLaunchKernel, kernel, count, 1, 1, DigestJob::kThreadsPerHash, 1,
                       1, 0, stream, &argument, nullptr);
  }));
  return DigestFrom({static_cast<const char*>(job.hashes), count * sizeof(Hash)});
}

}  // namespace resident::server

#include "server/device/gpu_stream.h"

#include <chrono>
#include <thread>

namespace resident::server {

Status RunOnNewStream(const Driver& driver, const std::function<Status(CUstream)>& queue) {
  constexpr std::chrono::microseconds kPollInterval{200};
  CUstream created = nullptr;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuStreamCreate, &created, CU_STREAM_NON_BLOCKING));

  // After a failure, the work may still be using memory that the caller is about to unmap.
  const Owned<CUstream> stream(created, [&driver](CUstream used) {
    driver.cuStreamSynchronize(used);
    driver.cuStreamDestroy(used);
  });
  RETURN_IF_ERROR(queue(created));
  for (;; std::this_thread::sleep_for(kPollInterval)) {
    const CUresult result = driver.cuStreamQuery(created);
    if (result != CUDA_ERROR_NOT_READY) return driver.Check(result, "cuStreamQuery");
  }
}

}  // namespace resident::server

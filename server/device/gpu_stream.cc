#include "server/device/gpu_stream.h"

#include <chrono>
#include <thread>

namespace resident::server {

Result<Owned<CUstream>> NewStream(const Driver& driver) {
  CUstream created = nullptr;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuStreamCreate, &created, CU_STREAM_NON_BLOCKING));
  return Owned<CUstream>(created, [&driver](CUstream used) {
    driver.cuStreamSynchronize(used);
    driver.cuStreamDestroy(used);
  });
}

Status AwaitStream(const Driver& driver, CUstream stream) {
  constexpr std::chrono::microseconds kPollInterval{200};
  for (;; std::this_thread::sleep_for(kPollInterval)) {
    const CUresult result = driver.cuStreamQuery(stream);
    if (result != CUDA_ERROR_NOT_READY) return driver.Check(result, "cuStreamQuery");
  }
}

}  // namespace resident::server

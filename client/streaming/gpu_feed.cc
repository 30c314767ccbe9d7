#include "client/streaming/gpu_feed.h"

#include <bit>

#include "client/mapping.h"
#include "client/streaming/image.inc"

namespace resident::client {

Result<std::unique_ptr<GpuFeed>> GpuFeed::Open(const Gpu& gpu, std::span<const uint64_t> ledger,
                                               resident_feed& feed) {
  auto opened = std::make_unique<GpuFeed>(gpu);
  const Status prepared = opened->Prepare(ledger, feed);
  if (prepared) return opened;
  const Error cause = gpu.driver.CheckVersion().error_or(prepared.error());
  return Reword(cause, "cannot stream to ", gpu.id.text, ": ", cause.message,
                ". Streaming also needs a GPU of compute capability 7.5 or newer.");
}

GpuFeed::~GpuFeed() {
  const Result<Owned<CUcontext>> entered = gpu_.Enter(context_.get());
  if (module_) gpu_.driver.cuModuleUnload(module_);
  if (ledger_) gpu_.driver.cuMemFree(ledger_);
  if (registered_) gpu_.driver.cuMemHostUnregister(registered_);
}

Status GpuFeed::Prepare(std::span<const uint64_t> ledger, resident_feed& feed) {
  const Driver& driver = gpu_.driver;
  ASSIGN_OR_RETURN(context_, LoaderContext(gpu_));
  ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu_.Enter(context_.get()));
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuMemHostRegister, feed.board,
                              sizeof(device::internal::Board), CU_MEMHOSTREGISTER_DEVICEMAP));
  registered_ = feed.board;
  CUdeviceptr board = 0;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuMemHostGetDevicePointer, &board, registered_, 0));
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuMemAlloc, &ledger_, ledger.size_bytes()));
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuMemcpy, ledger_, std::bit_cast<CUdeviceptr>(ledger.data()),
                              ledger.size_bytes()));
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuStreamSynchronize, nullptr));
  feed.board = std::bit_cast<void*>(board);
  feed.ledger = std::bit_cast<void*>(ledger_);

  RETURN_IF_ERROR(CALL_DRIVER(driver, cuModuleLoadData, &module_, kImage));
  CUfunction* kernel = kernels_.data();
  for (const char* name :
       {"resident_wait_kernel", "resident_prefetch_kernel", "resident_gather_kernel"}) {
    RETURN_IF_ERROR(CALL_DRIVER(driver, cuModuleGetFunction, kernel++, module_, name));
  }
  return {};
}

Status GpuFeed::Launch(Kernel kernel, Job job, void* stream) const {
  const auto parts = [](uint64_t count, uint64_t size) { return (count + size - 1) / size; };
  const uint64_t threads = kernel == kWait ? 1
                           : kernel == kPrefetch
                               ? job.count
                               : parts(job.count * job.row_size / UnitOf(job), kUnitsPerThread);
  ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu_.Enter(context_.get()));
  void* argument = &job;
  return CALL_DRIVER(gpu_.driver, cuLaunchKernel, kernels_[kernel],
                     parts(threads, kThreadsPerBlock), 1, 1, kernel == kWait ? 1 : kThreadsPerBlock,
                     1, 1, 0, static_cast<CUstream>(stream), &argument, nullptr);
}

Status GpuFeed::Synchronize(void* stream) const {
  ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu_.Enter(context_.get()));
  return CALL_DRIVER(gpu_.driver, cuStreamSynchronize, static_cast<CUstream>(stream));
}

}  // namespace resident::client

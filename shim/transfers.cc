#include "shim/transfers.h"

#include <algorithm>
#include <memory>
#include <thread>

namespace resident::shim {
namespace {

constexpr uint64_t kReadSize = 8 * kBlockSize;

}  // namespace

Status Transfers::Write(CUdeviceptr start, const Piece& piece) {
  RETURN_IF_ERROR(Begin());
  RETURN_IF_ERROR(CALL_DRIVER(gpu_.driver, cuMemcpyHtoDAsync, start + piece.offset,
                              piece.bytes.data(), piece.bytes.size(), stream_.get()));
  return Finish();
}

Status Transfers::Write(CUdeviceptr start, std::span<const Fill> fills) {
  if (fills.empty()) return {};
  RETURN_IF_ERROR(Begin());
  for (const Fill& fill : fills) {
    // An upload may have split the fill in the middle of a word.
    for (uint64_t at = fill.extent.offset; at < fill.extent.end();) {
      const uint64_t words = at % 4 == 0 ? (fill.extent.end() - at) / 4 : 0;
      RETURN_IF_ERROR(words ? CALL_DRIVER(gpu_.driver, cuMemsetD32Async, start + at, fill.pattern,
                                          words, stream_.get())
                            : CALL_DRIVER(gpu_.driver, cuMemsetD8Async, start + at, fill.ByteAt(at),
                                          1, stream_.get()));
      at += std::max<uint64_t>(words * 4, 1);
    }
  }
  return Finish();
}

Status Transfers::Copy(CUdeviceptr to, CUdeviceptr from, std::span<const Extent> extents) {
  if (extents.empty()) return {};
  RETURN_IF_ERROR(Begin());
  for (const auto& [offset, size] : extents) {
    RETURN_IF_ERROR(CALL_DRIVER(gpu_.driver, cuMemcpyDtoDAsync, to + offset, from + offset, size,
                                stream_.get()));
  }
  return Finish();
}

Result<bool> Transfers::Read(CUdeviceptr start, const Extent& extent, const Consumer& consume) {
  RETURN_IF_ERROR(Begin());
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(std::min(extent.size, kReadSize));
  for (uint64_t at = extent.offset; at < extent.end();) {
    const uint64_t size = std::min(extent.end(), RoundUp(at + 1, kReadSize)) - at;
    RETURN_IF_ERROR(
        CALL_DRIVER(gpu_.driver, cuMemcpyDtoHAsync, buffer.get(), start + at, size, stream_.get()));
    RETURN_IF_ERROR(Finish());
    const Result<bool> more = consume({at, {buffer.get(), size}});
    if (more != true) return more;
    at += size;
  }
  return true;
}

Result<std::string> Transfers::Samples(CUdeviceptr start, const Extent& extent) {
  RETURN_IF_ERROR(Begin());
  const SampleGrid grid = SampleGrid::Over(extent.size);
  std::string samples(grid.total(), 0);
  const CUDA_MEMCPY2D rows{.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                           .srcDevice = start + extent.offset,
                           .srcPitch = grid.pitch,
                           .dstMemoryType = CU_MEMORYTYPE_HOST,
                           .dstHost = samples.data(),
                           .dstPitch = grid.width,
                           .WidthInBytes = grid.width,
                           .Height = grid.count};
  RETURN_IF_ERROR(CALL_DRIVER(gpu_.driver, cuMemcpy2DAsync, &rows, stream_.get()));
  RETURN_IF_ERROR(CALL_DRIVER(gpu_.driver, cuMemcpyDtoHAsync, &samples[grid.count * grid.width],
                              start + extent.end() - grid.width, grid.width, stream_.get()));
  RETURN_IF_ERROR(Finish());
  return samples;
}

Status Transfers::Begin() {
  if (stream_.get()) return {};
  const Driver& driver = gpu_.driver;
  ASSIGN_OR_RETURN(entered_, gpu_.Enter(context_));
  // In any other mode, synchronizing a stream would invalidate a capture that the program has
  // begun.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuThreadExchangeStreamCaptureMode, &mode));
  relaxed_ = {
      mode, [&driver](CUstreamCaptureMode old) { driver.cuThreadExchangeStreamCaptureMode(&old); }};
  CUstream stream = nullptr;
  RETURN_IF_ERROR(CALL_DRIVER(driver, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
  stream_ = {stream, driver.cuStreamDestroy};
  return {};
}

Status Transfers::Finish() { return CALL_DRIVER(gpu_.driver, cuStreamSynchronize, stream_.get()); }

// Uses an event, which also waits for the stream's implicit dependencies, such as the legacy
// stream.
CUresult AwaitStream(const Driver& driver, CUstream stream, Deadline deadline) {
  CUcontext context = nullptr;
  if (const CUresult failed = driver.cuStreamGetCtx(stream, &context)) return failed;
  if (const CUresult failed = driver.cuCtxPushCurrent(context)) return failed;
  const Owned<CUcontext> entered(context,
                                 [&](CUcontext popped) { driver.cuCtxPopCurrent(&popped); });
  CUevent created = nullptr;
  if (const CUresult failed = driver.cuEventCreate(&created, CU_EVENT_DISABLE_TIMING))
    return failed;
  const Owned<CUevent> event(created, driver.cuEventDestroy);
  if (const CUresult failed = driver.cuEventRecord(created, stream)) return failed;
  if (deadline == kNoDeadline) return driver.cuEventSynchronize(created);

  const Deadline spin = DeadlineIn(std::chrono::microseconds(200));
  for (;;) {
    const CUresult result = driver.cuEventQuery(created);
    if (result != CUDA_ERROR_NOT_READY || DeadlineIn({}) >= deadline) return result;
    if (DeadlineIn({}) >= spin) std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

}  // namespace resident::shim

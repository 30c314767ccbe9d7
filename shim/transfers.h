#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "common/gpu.h"
#include "shim/piece.h"

namespace resident::shim {

// The shim's own copies, on a stream that does not wait for the program's streams. Each method
// returns when its copy has finished. `start` is the address at which an allocation is mapped. An
// instance is short-lived and belongs to one thread.
class Transfers {
 public:
  Transfers(const Gpu& gpu, CUcontext context) : gpu_(gpu), context_(context) {}

  Status Write(CUdeviceptr start, const Piece& piece);
  Status Write(CUdeviceptr start, std::span<const Fill> fills);
  Status Copy(CUdeviceptr to, CUdeviceptr from, std::span<const Extent> extents);

  // Reads `extent` and passes it to `consume` in pieces that are split only at block boundaries.
  // Stops and returns false as soon as `consume` returns false.
  using Consumer = std::function<Result<bool>(const Piece&)>;
  Result<bool> Read(CUdeviceptr start, const Extent& extent, const Consumer& consume);

  // Returns the samples of `extent` that Piece::Samples would return for the same bytes.
  Result<std::string> Samples(CUdeviceptr start, const Extent& extent);

 private:
  Status Begin();
  Status Finish();

  const Gpu& gpu_;
  CUcontext context_;
  Owned<CUcontext> entered_;
  Owned<CUstreamCaptureMode> relaxed_;
  Owned<CUstream> stream_;
};

// Waits for the work queued on `stream`, which may belong to any context. Returns
// CUDA_ERROR_NOT_READY if the work has not finished by the deadline.
CUresult AwaitStream(const Driver& driver, CUstream stream, Deadline deadline);

}  // namespace resident::shim

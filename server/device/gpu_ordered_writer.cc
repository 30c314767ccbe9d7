#include "server/device/gpu_ordered_writer.h"

#include <vector>

namespace resident::server {
namespace {

class GpuOrderedWriter final : public OrderedWriter {
 public:
  GpuOrderedWriter(const Gpu& gpu, CUcontext context, CUdeviceptr start)
      : gpu_(gpu), driver_(gpu.driver), context_(context), start_(start) {}

  ~GpuOrderedWriter() override {
    const Result<Owned<CUcontext>> entered = gpu_.Enter(context_);
    if (stream_) {
      driver_.cuStreamSynchronize(stream_);
      driver_.cuStreamDestroy(stream_);
    }
    if (!staging_.empty()) driver_.cuMemFreeHost(staging_.data());
  }

  Status Open(uint64_t staging_size) {
    ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu_.Enter(context_));
    RETURN_IF_ERROR(CALL_DRIVER(driver_, cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING));
    void* pinned = nullptr;
    RETURN_IF_ERROR(CALL_DRIVER(driver_, cuMemHostAlloc, &pinned, staging_size, 0));
    staging_ = {static_cast<std::byte*>(pinned), staging_size};
    return {};
  }

  std::span<std::byte> staging() override { return staging_; }

  Status Send(std::span<const Word> before, std::span<const Copy> copies,
              std::span<const Word> after) override {
    ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu_.Enter(context_));
    RETURN_IF_ERROR(Write(before));
    for (const auto& [offset, staged_at, size] : copies) {
      RETURN_IF_ERROR(CALL_DRIVER(driver_, cuMemcpyHtoDAsync, start_ + offset, &staging_[staged_at],
                                  size, stream_));
    }
    RETURN_IF_ERROR(Write(after));
    return CALL_DRIVER(driver_, cuStreamSynchronize, stream_);
  }

 private:
  // Uses memory operations, since so small a copy would wait for the server's GPU time slice.
  Status Write(std::span<const Word> words) const {
    if (words.empty()) return {};
    std::vector<CUstreamBatchMemOpParams> writes;
    for (const auto& [offset, value] : words) {
      writes.push_back({.writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64,
                                       .address = start_ + offset,
                                       .value64 = value}});
    }
    return CALL_DRIVER(driver_, cuStreamBatchMemOp, stream_, writes.size(), writes.data(), 0);
  }

  const Gpu& gpu_;
  const Driver& driver_;
  CUcontext context_;
  const CUdeviceptr start_;
  CUstream stream_ = nullptr;
  std::span<std::byte> staging_;
};

}  // namespace

Result<std::unique_ptr<OrderedWriter>> OpenGpuOrderedWriter(const Gpu& gpu, CUcontext context,
                                                            CUdeviceptr start,
                                                            uint64_t staging_size) {
  auto writer = std::make_unique<GpuOrderedWriter>(gpu, context, start);
  RETURN_IF_ERROR(writer->Open(staging_size));
  return writer;
}

}  // namespace resident::server

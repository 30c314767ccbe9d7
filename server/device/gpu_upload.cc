#include "server/device/gpu_upload.h"

#include <algorithm>

#include "server/device/gpu_ordered_writer.h"
#include "server/device/gpu_stream.h"
#include "server/device/host_cache.h"

namespace resident::server {
namespace {

// A GPU hashes its memory at least this many times as fast as its link fills it.
constexpr uint64_t kHashingSpeedup = 16;

class GpuUpload final : public Upload {
 public:
  GpuUpload(const Gpu& gpu, GpuContext& context, StagingPool& staging_pool, Owned<CUcontext> use,
            Owned<CUdeviceptr> mapping, uint64_t size)
      : gpu_(gpu),
        context_(context),
        staging_pool_(staging_pool),
        use_(std::move(use)),
        mapping_(std::move(mapping)),
        size_(size) {}

  // After a failed load, copies may still be on their way to memory that is about to be freed.
  ~GpuUpload() override {
    if (drained_) return;
    const Result<Owned<CUcontext>> entered = gpu_.Enter(use_.get());
    gpu_.driver.cuCtxSynchronize();
  }

  uint64_t size() const override { return size_; }

  Status Write(uint64_t offset, uint64_t size, const Fill& fill) override {
    drained_ = false;
    ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu_.Enter(use_.get()));
    return staging_pool_.Write(mapping_.get() + offset, size, fill);
  }

  Status Flush() override {
    ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu_.Enter(use_.get()));
    return staging_pool_.Drain();
  }

  Status Drain() override {
    return Flush().transform([this] { drained_ = true; });
  }

  bool CanHash() override { return context_.hasher().has_value(); }

  Result<Digest> HashBlocks(uint64_t first, uint64_t count) override {
    if (count == 0) return {};
    ASSIGN_OR_RETURN(const GpuHasher* hasher, context_.hasher());
    ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu_.Enter(use_.get()));
    return hasher->HashBlocks(mapping_.get() + (first * kBlockSize), count);
  }

  // The GPU hashes most of the blocks while it copies the rest.
  Result<Digest> CopyFromHostCache(const DeviceBuffer& cached, uint64_t blocks) override {
    ASSIGN_OR_RETURN(const CUdeviceptr from,
                     static_cast<const HostCacheBuffer&>(cached).AddressFor(gpu_));
    ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu_.Enter(use_.get()));
    ASSIGN_OR_RETURN(const Owned<CUstream> stream, NewStream(gpu_.driver));
    const uint64_t size = std::min(size_, cached.footprint());
    Digest digest;
    uint64_t copied = 0;
    const auto hash_copied = [&] {
      const uint64_t count = std::min(copied / kBlockSize, blocks) - digest.size();
      std::ranges::copy(HashBlocks(digest.size(), count).value_or(Digest()),
                        std::back_inserter(digest));
    };
    for (const uint64_t end : {(blocks - (blocks / kHashingSpeedup)) * kBlockSize, size}) {
      if (end == copied) continue;
      RETURN_IF_ERROR(CALL_DRIVER(gpu_.driver, cuMemcpyAsync, mapping_.get() + copied,
                                  from + copied, end - copied, stream.get()));
      hash_copied();
      RETURN_IF_ERROR(AwaitStream(gpu_.driver, stream.get()));
      copied = end;
    }
    hash_copied();
    return digest;
  }

  Result<std::unique_ptr<OrderedWriter>> OpenOrderedWriter(uint64_t staging_size) override {
    return OpenGpuOrderedWriter(gpu_, use_.get(), mapping_.get(), staging_size);
  }

 private:
  const Gpu& gpu_;
  GpuContext& context_;
  StagingPool& staging_pool_;
  std::atomic<bool> drained_ = true;
  const Owned<CUcontext> use_;
  const Owned<CUdeviceptr> mapping_;
  const uint64_t size_;
};

}  // namespace

Result<std::unique_ptr<Upload>> OpenGpuUpload(const Gpu& gpu, GpuContext& context,
                                              Owned<CUdeviceptr> mapping, uint64_t size) {
  ASSIGN_OR_RETURN(Owned<CUcontext> use, context.Use());
  ASSIGN_OR_RETURN(StagingPool* const staging_pool, context.staging_pool());
  return std::make_unique<GpuUpload>(gpu, context, *staging_pool, std::move(use),
                                     std::move(mapping), size);
}

}  // namespace resident::server

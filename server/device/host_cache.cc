#include "server/device/host_cache.h"

#include <algorithm>

#include "server/device/vmm.h"

namespace resident::server {
namespace {

// Pinned memory cannot be swapped out, so the cache leaves an eighth of the host's memory free.
constexpr uint64_t kSparedFraction = 8;

class HostCache final : public Device {
 public:
  HostCache(const Gpu& gpu, GpuContext& context, HostCacheOptions options)
      : gpu_(gpu), context_(context), options_(std::move(options)) {}

  const DeviceId& id() const override { return id_; }
  const std::string& model() const override { return model_; }
  bool has_context() const override { return false; }
  Overhead overhead() const override { return {options_.granularity}; }

  std::optional<Capacity> capacity() const override {
    return options_.host.capacity().transform([](Capacity capacity) {
      capacity.free -= std::min(capacity.free, capacity.total / kSparedFraction);
      return capacity;
    });
  }

  Result<std::unique_ptr<DeviceBuffer>> Allocate(uint64_t size, HandleKind /*kind*/) override {
    const auto sizes = SegmentSizes(size, options_.granularity, options_.max_segment_size);
    ASSIGN_OR_RETURN(auto segments, CreateVmmSegments(gpu_, Gpu::Location::kHost, sizes));
    return std::make_unique<HostCacheBuffer>(std::move(segments), gpu_, context_);
  }

  Result<std::unique_ptr<DeviceBuffer>> Adopt(uint64_t /*size*/,
                                              std::vector<Segment> handles) override {
    ASSIGN_OR_RETURN(auto segments, ImportVmmSegments(gpu_, std::move(handles)));
    return std::make_unique<HostCacheBuffer>(std::move(segments), gpu_, context_);
  }

  Quota::Charge CountLease() override { return options_.leases.ForceCharge(1); }

 private:
  const DeviceId id_ = HostCacheId();
  const std::string model_ = "pinned host memory";
  const Gpu& gpu_;
  GpuContext& context_;
  HostCacheOptions options_;
};

}  // namespace

Result<CUdeviceptr> HostCacheBuffer::AddressFor(const Gpu& gpu) const {
  if (const MutexLock lock(mutex_); mappings_.contains(&gpu)) return mappings_.at(&gpu).get();
  ASSIGN_OR_RETURN(Owned<CUdeviceptr> mapping, MapVmmSegments(gpu, segments(), /*writable=*/true));
  const MutexLock lock(mutex_);
  return mappings_.try_emplace(&gpu, std::move(mapping)).first->second.get();
}

Result<DeviceBuffer::Reader> HostCacheBuffer::OpenReader() const {
  ASSIGN_OR_RETURN(Owned<CUcontext> context, context_.Use());
  ASSIGN_OR_RETURN(const CUdeviceptr start, AddressFor(gpu_));
  return ReaderThroughGpu(gpu_, std::move(context), {start, nullptr});
}

std::unique_ptr<Device> OpenHostCache(const Gpu& gpu, GpuContext& context,
                                      const HostCacheOptions& options) {
  return std::make_unique<HostCache>(gpu, context, options);
}

}  // namespace resident::server

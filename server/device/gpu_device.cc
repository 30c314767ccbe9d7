#include "server/device/gpu_device.h"

#include <algorithm>
#include <cstring>

#include "common/gpu.h"
#include "server/device/gpu_context.h"
#include "server/device/gpu_stream.h"
#include "server/device/gpu_upload.h"
#include "server/device/host_cache.h"
#include "server/device/host_device.h"
#include "server/device/nvml.h"
#include "server/device/vmm.h"

namespace resident::server {
namespace {

constexpr uint64_t kSlack = 16 << 20;
constexpr uint64_t kSafeSegmentSize = 1 << 30;
constexpr uint64_t kContextSize = 528 << 20;  // On an H100. Smaller GPUs take less.

// cuda-ipc memory belongs to the context, and so keeps that in use.
struct IpcSegment final : DeviceSegment {
  Owned<CUcontext> context;
  Owned<CUdeviceptr> address;
};

// VMM segments, or one IpcSegment. The server maps VMM memory only while it writes or reads.
class GpuBuffer final : public DeviceBuffer {
 public:
  GpuBuffer(Segments segments, const Gpu& gpu, GpuContext& context)
      : DeviceBuffer(std::move(segments)), gpu_(gpu), context_(context) {}

  Result<std::unique_ptr<Upload>> OpenUpload() const override {
    ASSIGN_OR_RETURN(Owned<CUdeviceptr> mapping, Map(/*writable=*/true));
    return OpenGpuUpload(gpu_, context_, std::move(mapping), footprint());
  }

  // The driver has no seal: each process chooses its own access.
  Status Seal() const override { return {}; }

  Result<Reader> OpenReader() const override {
    ASSIGN_OR_RETURN(Owned<CUcontext> context, context_.Use());
    ASSIGN_OR_RETURN(Owned<CUdeviceptr> mapping, Map(/*writable=*/false));
    return ReaderThroughGpu(gpu_, std::move(context), std::move(mapping));
  }

  // It reads into pinned buffers, because the driver copies to other memory one call at a time.
  Result<Comparer> OpenComparer() const override {
    ASSIGN_OR_RETURN(Owned<CUcontext> context, context_.Use());
    ASSIGN_OR_RETURN(StagingPool* const staging_pool, context_.staging_pool());
    ASSIGN_OR_RETURN(Owned<CUdeviceptr> mapping, Map(/*writable=*/false));
    return [&gpu = gpu_, staging_pool, context = std::move(context), mapping = std::move(mapping)](
               uint64_t offset, std::span<const std::byte> bytes) -> Result<bool> {
      ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu.Enter(context.get()));
      bool is_equal = false;
      RETURN_IF_ERROR(
          staging_pool->Read(mapping.get() + offset, bytes.size(), [&](std::span<std::byte> own) {
            is_equal = std::memcmp(own.data(), bytes.data(), bytes.size()) == 0;
            return Status();
          }));
      return is_equal;
    };
  }

  Status CopyToHostCache(const DeviceBuffer& cached, uint64_t offset,
                         uint64_t size) const override {
    ASSIGN_OR_RETURN(const CUdeviceptr to,
                     static_cast<const HostCacheBuffer&>(cached).AddressFor(gpu_));
    return WithMapping([&](CUdeviceptr from) -> Status {
      ASSIGN_OR_RETURN(const Owned<CUstream> stream, NewStream(gpu_.driver));
      RETURN_IF_ERROR(
          CALL_DRIVER(gpu_.driver, cuMemcpyAsync, to + offset, from + offset, size, stream.get()));
      return AwaitStream(gpu_.driver, stream.get());
    });
  }

  Result<std::unique_ptr<DeviceBuffer>> FollowedBy(const DeviceBuffer& tail) const override {
    Segments both = segments();
    both.insert(both.end(), tail.segments().begin(), tail.segments().end());
    return std::make_unique<GpuBuffer>(std::move(both), gpu_, context_);
  }

  Digest HashOnDevice(uint64_t offset, uint64_t count) const override {
    Digest digest;
    std::ignore = WithMapping([&](CUdeviceptr start) -> Status {
      ASSIGN_OR_RETURN(const GpuHasher* hasher, context_.hasher());
      ASSIGN_OR_RETURN(digest, hasher->HashBlocks(start + offset, count));
      return {};
    });
    return digest;
  }

 private:
  Result<Owned<CUdeviceptr>> Map(bool writable) const {
    if (const auto* ipc = dynamic_cast<const IpcSegment*>(segments().front().get())) {
      return Owned<CUdeviceptr>(ipc->address.get(), nullptr);
    }
    return MapVmmSegments(gpu_, segments(), writable);
  }

  // Calls `use` with the address of a read-only mapping, while the server's context is current.
  Status WithMapping(const std::function<Status(CUdeviceptr)>& use) const {
    ASSIGN_OR_RETURN(const Owned<CUcontext> context, context_.Use());
    ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu_.Enter(context.get()));
    ASSIGN_OR_RETURN(const Owned<CUdeviceptr> mapping, Map(/*writable=*/false));
    return use(mapping.get());
  }

  const Gpu& gpu_;
  GpuContext& context_;
};

class GpuDevice final : public Device {
 public:
  GpuDevice(Gpu gpu, uint64_t granularity, const Nvml& nvml, const GpuOptions& options,
            const Quota& suspended_readers)
      : gpu_(std::move(gpu)),
        granularity_(granularity),
        nvml_(nvml),
        max_segment_size_(options.max_segment_size),
        context_(gpu_, options.context_timeout, suspended_readers) {}

  // This GPU and `host` must outlive the result.
  std::unique_ptr<Device> NewHostCache(const Device& host, const Quota& suspended_readers) {
    return OpenHostCache(gpu_, context_,
                         {host, granularity_, max_segment_size_, suspended_readers});
  }

  const DeviceId& id() const override { return gpu_.id; }
  const std::string& model() const override { return gpu_.model; }
  bool has_context() const override { return context_.exists(); }
  Overhead overhead() const override { return {granularity_, kSlack, kContextSize}; }
  std::optional<Capacity> capacity() const override { return nvml_.CapacityOf(gpu_.id); }

  Result<std::unique_ptr<DeviceBuffer>> Allocate(uint64_t size, HandleKind kind) override {
    DeviceBuffer::Segments segments;
    if (kind == HandleKind::kCudaIpc) {
      ASSIGN_OR_RETURN(segments.emplace_back(), AllocateIpc(size));
    } else {
      ASSIGN_OR_RETURN(segments, AllocateVmm(size));
    }
    return std::make_unique<GpuBuffer>(std::move(segments), gpu_, context_);
  }

  Result<std::unique_ptr<DeviceBuffer>> Adopt(uint64_t /*size*/,
                                              std::vector<Segment> handles) override {
    ASSIGN_OR_RETURN(auto segments, ImportVmmSegments(gpu_, std::move(handles)));
    return std::make_unique<GpuBuffer>(std::move(segments), gpu_, context_);
  }

 private:
  // Under WSL2 the driver refuses a shareable segment of 4 GiB as if the memory were full.
  Result<DeviceBuffer::Segments> AllocateVmm(uint64_t size) {
    const auto create = [&](uint64_t limit) {
      return CreateVmmSegments(gpu_, Gpu::Location::kGpu, SegmentSizes(size, granularity_, limit));
    };
    Result<DeviceBuffer::Segments> segments = create(max_segment_size_);
    const bool may_be_too_large = !segments && segments.error().Is(kOutOfMemory) &&
                                  std::min(size, max_segment_size_) > kSafeSegmentSize &&
                                  capacity().value_or(Capacity{.free = size}).free >= size;
    return may_be_too_large ? create(kSafeSegmentSize) : segments;
  }

  Result<std::shared_ptr<DeviceSegment>> AllocateIpc(uint64_t size) {
    // The driver packs smaller allocations together, and a handle would expose the neighbours.
    size = RoundUp(std::max<uint64_t>(size, 1), kBlockSize);
    auto segment = std::make_shared<IpcSegment>();
    ASSIGN_OR_RETURN(segment->context, context_.Use());
    ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu_.Enter(segment->context.get()));
    CUdeviceptr start = 0;
    RETURN_IF_ERROR(CALL_DRIVER(gpu_.driver, cuMemAlloc, &start, size));
    segment->address = {start, [this, context = segment->context.get()](CUdeviceptr address) {
                          const Result<Owned<CUcontext>> current = gpu_.Enter(context);
                          gpu_.driver.cuMemFree(address);
                        }};
    CUipcMemHandle handle{};
    RETURN_IF_ERROR(CALL_DRIVER(gpu_.driver, cuIpcGetMemHandle, &handle, start));
    segment->handle = {.size = size, .ipc_handle = {handle.reserved, sizeof handle.reserved}};
    return segment;
  }

  const Gpu gpu_;
  const uint64_t granularity_;
  const Nvml nvml_;
  const uint64_t max_segment_size_;
  GpuContext context_;
};

}  // namespace

Result<Devices> OpenGpusAndHost(const GpuOptions& options) {
  ASSIGN_OR_RETURN(std::vector<Gpu> gpus, Driver::Open().and_then(Gpu::List));
  const Nvml nvml = Nvml::Open();
  const Quota suspended_readers(UINT64_MAX);
  std::unique_ptr<Device> host = OpenHost(options.max_segment_size);
  std::vector<std::unique_ptr<Device>> devices;
  std::unique_ptr<Device> host_cache;
  for (Gpu& gpu : gpus) {
    // A GPU without VMM has no granularity, and still serves cuda-ipc handles.
    ASSIGN_OR_RETURN(const uint64_t granularity,
                     gpu.CheckSharesMemory() ? gpu.Granularity() : kBlockSize);
    auto device =
        std::make_unique<GpuDevice>(std::move(gpu), granularity, nvml, options, suspended_readers);
    if (!host_cache) host_cache = device->NewHostCache(*host, suspended_readers);
    devices.push_back(std::move(device));
  }
  return Devices(std::move(devices), std::move(host), std::move(host_cache));
}

}  // namespace resident::server

#include "server/device/gpu_device.h"

#include <algorithm>

#include "common/gpu.h"
#include "server/device/gpu_context.h"
#include "server/device/gpu_ordered_writer.h"
#include "server/device/nvml.h"

namespace resident::server {
namespace {

constexpr uint64_t kSlack = 16 << 20;
constexpr uint64_t kContextSize = 528 << 20;  // On an H100. Smaller GPUs take less.

class GpuUpload final : public Upload {
 public:
  GpuUpload(const Gpu& gpu, StagingPool& staging_pool, Owned<CUcontext> use,
            Owned<CUdeviceptr> mapping, uint64_t size)
      : gpu_(gpu),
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

  Result<std::unique_ptr<OrderedWriter>> OpenOrderedWriter(uint64_t staging_size) override {
    return OpenGpuOrderedWriter(gpu_, use_.get(), mapping_.get(), staging_size);
  }

 private:
  const Gpu& gpu_;
  StagingPool& staging_pool_;
  std::atomic<bool> drained_ = true;
  const Owned<CUcontext> use_;
  const Owned<CUdeviceptr> mapping_;
  const uint64_t size_;
};

// VMM memory needs no context, and lives for as long as any descriptor or mapping of it.
struct VmmSegment final : DeviceSegment {
  Gpu::Allocation allocation;
};

// cuda-ipc memory belongs to the context, and so keeps that in use.
struct IpcSegment final : DeviceSegment {
  Owned<CUcontext> context;
  Owned<CUdeviceptr> address;
};

// VmmSegments, or one IpcSegment. The server maps VMM memory only while it writes or reads.
class GpuBuffer final : public DeviceBuffer {
 public:
  GpuBuffer(Segments segments, const Gpu& gpu, GpuContext& context)
      : DeviceBuffer(std::move(segments)), gpu_(gpu), context_(context) {}

  Result<Owned<CUdeviceptr>> Map(bool writable) const {
    if (const auto* ipc = dynamic_cast<const IpcSegment*>(segments().front().get())) {
      return Owned<CUdeviceptr>(ipc->address.get(), nullptr);
    }
    std::vector<Gpu::Segment> borrowed;
    for (const auto& segment : segments()) {
      borrowed.push_back({{static_cast<const VmmSegment&>(*segment).allocation.get(), nullptr},
                          segment->handle.size});
    }
    return gpu_.Map(borrowed, writable);
  }

  Result<std::unique_ptr<Upload>> OpenUpload() const override {
    ASSIGN_OR_RETURN(Owned<CUcontext> use, context_.Use());
    ASSIGN_OR_RETURN(Owned<CUdeviceptr> mapping, Map(/*writable=*/true));
    ASSIGN_OR_RETURN(StagingPool* const staging_pool, context_.staging_pool());
    return std::make_unique<GpuUpload>(gpu_, *staging_pool, std::move(use), std::move(mapping),
                                       footprint());
  }

  // The driver has no seal: each process chooses its own access.
  Status Seal() const override { return {}; }

  Status Read(uint64_t offset, uint64_t size, const Sink& sink) const override {
    ASSIGN_OR_RETURN(const Owned<CUcontext> context, context_.Use());
    ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu_.Enter(context.get()));
    ASSIGN_OR_RETURN(const Owned<CUdeviceptr> mapping, Map(/*writable=*/false));
    std::vector<std::byte> block;
    for (uint64_t done = 0; done < size; done += kBlockSize) {
      block.resize(std::min(kBlockSize, size - done));
      RETURN_IF_ERROR(CALL_DRIVER(gpu_.driver, cuMemcpyDtoH, block.data(),
                                  mapping.get() + offset + done, block.size()));
      RETURN_IF_ERROR(sink(block));
    }
    return {};
  }

 private:
  const Gpu& gpu_;
  GpuContext& context_;
};

class GpuDevice final : public Device {
 public:
  GpuDevice(Gpu gpu, uint64_t granularity, const Nvml& nvml, const GpuOptions& options)
      : gpu_(std::move(gpu)),
        granularity_(granularity),
        nvml_(nvml),
        max_segment_size_(options.max_segment_size),
        context_(gpu_, options.context_timeout) {}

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
      for (const uint64_t part : SegmentSizes(size, granularity_, max_segment_size_)) {
        ASSIGN_OR_RETURN(segments.emplace_back(), AllocateVmm(part));
      }
    }
    return std::make_unique<GpuBuffer>(std::move(segments), gpu_, context_);
  }

  Result<std::unique_ptr<DeviceBuffer>> Adopt(uint64_t /*size*/,
                                              std::vector<Segment> handles) override {
    DeviceBuffer::Segments segments;
    for (Segment& handle : handles) {
      const auto segment = std::make_shared<VmmSegment>();
      segment->handle = std::move(handle);
      ASSIGN_OR_RETURN(auto imported, gpu_.Import(DescriptorsOf({segment})));
      segment->allocation = std::move(imported.front().allocation);
      segments.push_back(segment);
    }
    auto buffer = std::make_unique<GpuBuffer>(std::move(segments), gpu_, context_);
    RETURN_IF_ERROR(buffer->Map(/*writable=*/false));  // A handle maps only at its true size.
    return buffer;
  }

 private:
  Result<std::shared_ptr<DeviceSegment>> AllocateVmm(uint64_t size) const {
    ASSIGN_OR_RETURN(Gpu::Segment created, gpu_.Create(size, /*exportable=*/true));
    int descriptor = -1;
    RETURN_IF_ERROR(CALL_DRIVER(gpu_.driver, cuMemExportToShareableHandle, &descriptor,
                                created.allocation.get(), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                0));
    auto segment = std::make_shared<VmmSegment>();
    segment->handle = {.size = size, .descriptor = Fd(descriptor)};
    segment->allocation = std::move(created.allocation);
    return segment;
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

Result<std::vector<std::unique_ptr<Device>>> OpenGpus(const GpuOptions& options) {
  ASSIGN_OR_RETURN(std::vector<Gpu> gpus, Driver::Open().and_then(Gpu::List));
  const Nvml nvml = Nvml::Open();
  std::vector<std::unique_ptr<Device>> devices;
  devices.reserve(gpus.size());
  for (Gpu& gpu : gpus) {
    ASSIGN_OR_RETURN(const uint64_t granularity, gpu.Granularity());
    devices.push_back(std::make_unique<GpuDevice>(std::move(gpu), granularity, nvml, options));
  }
  return devices;
}

}  // namespace resident::server

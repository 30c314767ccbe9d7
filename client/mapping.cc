#include "client/mapping.h"

#include <vector>

#include "client/process.h"
#include "common/host_mapping.h"

namespace resident::client {
namespace {

// Null if the current context, if any, is on another GPU.
CUcontext CurrentContextOn(const Gpu& gpu) {
  CUcontext context = nullptr;
  CUdevice device = 0;
  const bool known = gpu.driver.cuCtxGetDevice(&device) == CUDA_SUCCESS &&
                     gpu.driver.cuCtxGetCurrent(&context) == CUDA_SUCCESS;
  return known && device == gpu.device ? context : nullptr;
}

// Waits for the current context and the primary one, and creates neither. An error here is one that
// the program's own calls will report too, and means that its kernels have stopped.
void AwaitDevice(const Gpu& gpu) {
  const Driver& driver = gpu.driver;
  CUcontext current = CurrentContextOn(gpu);
  if (current) driver.cuCtxSynchronize();

  unsigned flags = 0;
  int active = 0;
  driver.cuDevicePrimaryCtxGetState(gpu.device, &flags, &active);
  if (!active) return;
  const Result<Owned<CUcontext>> primary = gpu.RetainContext();
  if (!primary || primary->get() == current) return;
  if (const Result<Owned<CUcontext>> entered = gpu.Enter(primary->get())) driver.cuCtxSynchronize();
}

Mapping Guard(const Gpu& gpu, Owned<CUdeviceptr> mapped) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): that is what a device pointer is.
  const auto* start = reinterpret_cast<const std::byte*>(mapped.get());
  return {start, [&gpu, owner = std::make_unique<Owned<CUdeviceptr>>(std::move(mapped)),
                  generation = ProcessGeneration()](const std::byte*) mutable {
            if (generation == ProcessGeneration()) {
              AwaitDevice(gpu);
            } else {
              std::ignore = owner.release();  // The driver must not be called here.
            }
          }};
}

Result<Mapping> MapOnGpu(const Gpu& gpu, std::span<const SegmentFd> segments) {
  std::vector<Gpu::Segment> imported;
  for (const auto& [fd, size] : segments) {
    CUmemGenericAllocationHandle allocation = 0;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes a descriptor as a pointer.
    void* handle = reinterpret_cast<void*>(static_cast<intptr_t>(fd));
    RETURN_IF_ERROR(CALL_DRIVER(gpu.driver, cuMemImportFromShareableHandle, &allocation, handle,
                                CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    imported.push_back({gpu.Own(allocation), size});
  }
  ASSIGN_OR_RETURN(Owned<CUdeviceptr> mapped, gpu.Map(imported, /*writable=*/false));
  return Guard(gpu, std::move(mapped));
}

Result<Mapping> OpenInContext(const Gpu& gpu, std::string_view bytes) {
  Owned<CUcontext> context(CurrentContextOn(gpu), nullptr);
  if (!context.get()) {
    ASSIGN_OR_RETURN(context, gpu.RetainContext());
  }
  ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu.Enter(context.get()));
  CUipcMemHandle handle{};
  bytes.copy(handle.reserved, sizeof handle.reserved);
  CUdeviceptr start = 0;
  RETURN_IF_ERROR(CALL_DRIVER(gpu.driver, cuIpcOpenMemHandle, &start, handle,
                              CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  return Guard(gpu, {start, [&gpu, context = std::move(context)](CUdeviceptr opened) {
                       if (const auto closing = gpu.Enter(context.get())) {
                         gpu.driver.cuIpcCloseMemHandle(opened);
                       }
                     }});
}

}  // namespace

Result<Mapping> MapReadOnly(const Target& target, std::span<const SegmentFd> segments) {
  if (!target.gpu) {
    ASSIGN_OR_RETURN(Owned<std::byte*> mapped, MapHostSegments(segments, /*writable=*/false));
    const std::byte* start = mapped.get();
    return Mapping(start, [mapped = std::move(mapped)](const std::byte*) {});
  }
  Result<Mapping> mapping = MapOnGpu(*target.gpu, segments);
  if (mapping) return mapping;
  return Reword(mapping.error(), "cannot map the dataset on ", target.id().text, ": ",
                mapping.error().message,
                ". Check that this process has the same GPU and driver as the server, and that no "
                "earlier kernel of its own has failed.");
}

Result<Mapping> OpenIpc(const Gpu& gpu, std::string_view handle) {
  Result<Mapping> mapping = OpenInContext(gpu, handle);
  if (mapping) return mapping;
  return Reword(mapping.error(), "cannot open the cuda-ipc handle on ", gpu.id.text, ": ",
                mapping.error().message,
                ". That kind fails between processes with the same id, as in two containers: set "
                "shareProcessNamespace, or use cuda-vmm handles.");
}

}  // namespace resident::client

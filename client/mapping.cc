#include "client/mapping.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "client/process.h"
#include "common/host_mapping.h"

namespace resident::client {
namespace {

// Returns the current context if it is on `gpu`, and otherwise null.
CUcontext CurrentContextOn(const Gpu& gpu) {
  CUcontext context = nullptr;
  CUdevice device = 0;
  const bool known = gpu.driver.cuCtxGetDevice(&device) == CUDA_SUCCESS &&
                     gpu.driver.cuCtxGetCurrent(&context) == CUDA_SUCCESS;
  return known && device == gpu.device ? context : nullptr;
}

// Returns the current context if it is on `gpu`, and otherwise the GPU's primary context.
Result<Owned<CUcontext>> ContextOn(const Gpu& gpu) {
  CUcontext current = CurrentContextOn(gpu);
  return current ? Owned<CUcontext>(current, nullptr) : gpu.RetainContext();
}

// Synchronizes the current and the primary context, and creates neither. An error means that the
// program's kernels have stopped, and the program's own calls will report it too.
Status AwaitDevice(const Gpu& gpu) {
  const Driver& driver = gpu.driver;
  CUcontext current = CurrentContextOn(gpu);
  Status status = current ? driver.Check(driver.cuCtxSynchronize(), "cuCtxSynchronize") : Status();

  unsigned flags = 0;
  int active = 0;
  driver.cuDevicePrimaryCtxGetState(gpu.device, &flags, &active);
  if (!active) return status;
  ASSIGN_OR_RETURN(const Owned<CUcontext> primary, gpu.RetainContext());
  if (primary.get() == current) return status;
  ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu.Enter(primary.get()));
  RETURN_IF_ERROR(driver.Check(driver.cuCtxSynchronize(), "cuCtxSynchronize"));
  return status;
}

Failure CannotMap(const Gpu& gpu, const Error& error) {
  return Reword(error, "cannot map the dataset on ", gpu.id.text, ": ", error.message,
                ". Check that this process has the same GPU and driver as the server, and that no "
                "earlier kernel of its own has failed.");
}

// `before_release` runs unless this is a forked child, which must not call the driver.
Mapping ToMapping(Owned<CUdeviceptr> owned, std::function<void()> before_release) {
  const auto* start = std::bit_cast<const std::byte*>(owned.get());
  return {start, [owner = std::make_unique<Owned<CUdeviceptr>>(std::move(owned)),
                  before_release = std::move(before_release),
                  generation = ProcessGeneration()](const std::byte*) mutable {
            if (generation == ProcessGeneration()) {
              before_release();
            } else {
              std::ignore = owner.release();
            }
          }};
}

Mapping SynchronizeBeforeUnmap(const Gpu& gpu, Owned<CUdeviceptr> mapped) {
  return ToMapping(std::move(mapped), [&gpu] { std::ignore = AwaitDevice(gpu); });
}

// Lets the process's other GPUs read a mapping. Enabling peer access, as PyTorch does for a copy
// between GPUs, covers only cuMemAlloc memory. A peer that is refused does not fail the mapping.
void GrantPeersReadAccess(const Gpu& owner, CUdeviceptr start, uint64_t size) {
  const std::span<const Gpu> gpus = VisibleGpus().value_or(std::span<const Gpu>());
  for (const Gpu& peer : gpus) {
    int is_connected = 0;
    if (peer.device != owner.device) {
      owner.driver.cuDeviceCanAccessPeer(&is_connected, peer.device, owner.device);
    }
    if (is_connected) std::ignore = peer.SetAccess(start, size, /*writable=*/false);
  }
}

Result<Mapping> MapImportedAt(const Gpu& gpu, const Mapping& addresses,
                              std::span<const Gpu::Segment> segments, bool writable) {
  auto mapped = gpu.MapAt(std::bit_cast<CUdeviceptr>(addresses.get()), segments, writable);
  if (!mapped) return CannotMap(gpu, mapped.error());
  GrantPeersReadAccess(gpu, mapped->get(), TotalSize(segments));
  return SynchronizeBeforeUnmap(gpu, *std::move(mapped));
}

Result<Mapping> OpenInContext(const Gpu& gpu, std::string_view bytes) {
  ASSIGN_OR_RETURN(Owned<CUcontext> context, ContextOn(gpu));
  ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu.Enter(context.get()));
  CUipcMemHandle handle{};
  bytes.copy(handle.reserved, sizeof handle.reserved);
  CUdeviceptr start = 0;
  RETURN_IF_ERROR(CALL_DRIVER(gpu.driver, cuIpcOpenMemHandle, &start, handle,
                              CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  return SynchronizeBeforeUnmap(gpu,
                                {start, [&gpu, context = std::move(context)](CUdeviceptr opened) {
                                   if (const auto closing = gpu.Enter(context.get())) {
                                     gpu.driver.cuIpcCloseMemHandle(opened);
                                   }
                                 }});
}

}  // namespace

Result<std::vector<Gpu::Segment>> Import(const Gpu& gpu, std::span<const SegmentFd> segments) {
  Result<std::vector<Gpu::Segment>> imported = gpu.Import(segments);
  if (!imported) return CannotMap(gpu, imported.error());
  return imported;
}

Result<Mapping> MapOnHost(std::span<const SegmentFd> segments) {
  ASSIGN_OR_RETURN(Owned<std::byte*> mapped, MapHostSegments(segments, /*writable=*/false));
  const std::byte* start = mapped.get();
  return Mapping(start, [mapped = std::move(mapped)](const std::byte*) {});
}

Result<Mapping> ReserveAddresses(const Gpu& gpu, uint64_t size) {
  Result<Owned<CUdeviceptr>> reserved = gpu.Reserve(size);
  if (!reserved) return CannotMap(gpu, reserved.error());
  return ToMapping(*std::move(reserved), [] {});
}

Result<Mapping> MapAt(const Gpu& gpu, const Mapping& addresses,
                      std::span<const SegmentFd> segments) {
  ASSIGN_OR_RETURN(const std::vector<Gpu::Segment> imported, Import(gpu, segments));
  return MapImportedAt(gpu, addresses, imported, /*writable=*/false);
}

Result<Mapping> MapPrivateCopyAt(const Gpu& gpu, const Mapping& addresses,
                                 std::span<const SegmentFd> segments) {
  const uint64_t size = TotalSize(segments);
  ASSIGN_OR_RETURN(const Owned<CUcontext> context, ContextOn(gpu));
  ASSIGN_OR_RETURN(const Mapping scratch, ReserveAddresses(gpu, size));
  ASSIGN_OR_RETURN(const Mapping source, MapAt(gpu, scratch, segments));
  ASSIGN_OR_RETURN(const Gpu::Segment own, gpu.Create(size, /*exportable=*/false));
  ASSIGN_OR_RETURN(Mapping copy, MapImportedAt(gpu, addresses, {&own, 1}, /*writable=*/true));
  RETURN_IF_ERROR(Copy(gpu, context.get(), const_cast<std::byte*>(copy.get()), source.get(), size));
  RETURN_IF_ERROR(gpu.SetAccess(std::bit_cast<CUdeviceptr>(copy.get()), size, /*writable=*/false));
  return copy;
}

Result<Owned<CUcontext>> LoaderContext(const Gpu& gpu) {
  ASSIGN_OR_RETURN(Owned<CUcontext> context, ContextOn(gpu));
  CUcontext handle = context.get();
  return Owned<CUcontext>(handle, [owner = std::make_unique<Owned<CUcontext>>(std::move(context)),
                                   generation = ProcessGeneration()](CUcontext) mutable {
    // A forked child must not call the driver.
    if (generation != ProcessGeneration()) std::ignore = owner.release();
  });
}

Status Copy(const Gpu& gpu, CUcontext context, void* to, const void* from, uint64_t size) {
  ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu.Enter(context));
  RETURN_IF_ERROR(CALL_DRIVER(gpu.driver, cuMemcpy, reinterpret_cast<CUdeviceptr>(to),
                              reinterpret_cast<CUdeviceptr>(from), size));
  return CALL_DRIVER(gpu.driver, cuStreamSynchronize, nullptr);
}

// The chunks grow, so that a difference near the start is found quickly.
Result<bool> AreEqual(const Gpu& gpu, const void* first, const void* second, uint64_t size) {
  constexpr uint64_t kFirstChunk = 4 << 10;
  constexpr uint64_t kLargestChunk = 4 << 20;
  ASSIGN_OR_RETURN(const Owned<CUcontext> context, ContextOn(gpu));
  std::string left;
  std::string right;
  for (uint64_t done = 0; done < size && left == right; done += left.size()) {
    left.resize(std::min(size - done, std::clamp(done, kFirstChunk, kLargestChunk)));
    right.resize(left.size());
    for (const auto& [to, from] : {std::pair(&left, first), std::pair(&right, second)}) {
      RETURN_IF_ERROR(
          Copy(gpu, context.get(), to->data(), static_cast<const char*>(from) + done, to->size()));
    }
  }
  return left == right;
}

Result<std::string> Gather(const Target& target, CUcontext context, const Mapping& mapping,
                           std::span<const uint64_t> offsets, uint64_t size) {
  std::string bytes(offsets.size() * size, '\0');
  for (char* to = bytes.data(); const uint64_t offset : offsets) {
    if (target.gpu) {
      RETURN_IF_ERROR(Copy(*target.gpu, context, to, mapping.get() + offset, size));
    } else {
      std::memcpy(to, mapping.get() + offset, size);
    }
    to += size;
  }
  return bytes;
}

Status Clear(const Gpu& gpu, CUcontext context, const std::byte* start, uint64_t size) {
  ASSIGN_OR_RETURN(const Owned<CUcontext> entered, gpu.Enter(context));
  RETURN_IF_ERROR(
      CALL_DRIVER(gpu.driver, cuMemsetD8, reinterpret_cast<CUdeviceptr>(start), 0, size));
  return CALL_DRIVER(gpu.driver, cuStreamSynchronize, nullptr);
}

Status Unprotect(const Target& target, const Mapping& mapping, std::span<const SegmentFd> segments,
                 size_t first) {
  if (first == segments.size()) return {};
  std::byte* start = const_cast<std::byte*>(mapping.get()) + TotalSize(segments.first(first));
  if (!target.gpu) return MapHostSegmentsAt(start, segments.subspan(first), /*writable=*/true);
  return target.gpu->SetAccess(reinterpret_cast<CUdeviceptr>(start),
                               TotalSize(segments.subspan(first)), /*writable=*/true);
}

Status Protect(const Target& target, const Mapping& mapping, std::span<const SegmentFd> segments) {
  if (!target.gpu) {
    return MapHostSegmentsAt(const_cast<std::byte*>(mapping.get()), segments, /*writable=*/false);
  }
  RETURN_IF_ERROR(AwaitDevice(*target.gpu));
  if (segments.empty()) return {};
  return target.gpu->SetAccess(reinterpret_cast<CUdeviceptr>(mapping.get()), TotalSize(segments),
                               /*writable=*/false);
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

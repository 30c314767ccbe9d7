// Maps a replica into this process. Destroying a GPU mapping first waits for the work that may
// still be reading it. In a forked child, which cannot use the GPU, destroying one does nothing.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/target.h"
#include "common/fd.h"
#include "common/owned.h"

namespace resident::client {

using Mapping = Owned<const std::byte*>;

// Imports VMM segments. Their memory stays alive after the descriptors are closed.
Result<std::vector<Gpu::Segment>> Import(const Gpu& gpu, std::span<const SegmentFd> segments);

// Maps host segments read-only. This and the other mappings stay valid while the result lives, even
// if the descriptors are closed or the server stops.
Result<Mapping> MapOnHost(std::span<const SegmentFd> segments);

// Reserves addresses on a GPU, without memory. They must outlive what is mapped there.
Result<Mapping> ReserveAddresses(const Gpu& gpu, uint64_t size);

// Maps VMM segments read-only at reserved addresses.
Result<Mapping> MapAt(const Gpu& gpu, const Mapping& addresses,
                      std::span<const SegmentFd> segments);

// Copies VMM segments into GPU memory of this process's own, and maps that read-only instead.
Result<Mapping> MapPrivateCopyAt(const Gpu& gpu, const Mapping& addresses,
                                 std::span<const SegmentFd> segments);

// Returns the caller's context if it is on `gpu`, and otherwise retains the primary context.
// Without that, a program that has no context would create one for every write.
Result<Owned<CUcontext>> LoaderContext(const Gpu& gpu);

// Copies from the host or from any GPU, and returns when the copy has finished.
Status Copy(const Gpu& gpu, CUcontext context, void* to, const void* from, uint64_t size);

// Compares bytes on the host or on any GPU.
Result<bool> AreEqual(const Gpu& gpu, const void* first, const void* second, uint64_t size);

// Reads `size` bytes at each of the offsets, and concatenates them. `context` is null on the host.
Result<std::string> Gather(const Target& target, CUcontext context, const Mapping& mapping,
                           std::span<const uint64_t> offsets, uint64_t size);

// Zeroes newly allocated GPU memory. New host memory is zero already.
Status Clear(const Gpu& gpu, CUcontext context, const std::byte* start, uint64_t size);

// Makes the segments from the one with the index `first` writable, in a read-only mapping.
Status Unprotect(const Target& target, const Mapping& mapping, std::span<const SegmentFd> segments,
                 size_t first);

// Waits for this process's writes to a mapping, and makes it read-only. With no `segments`, as for
// CUDA_IPC, it only waits.
Status Protect(const Target& target, const Mapping& mapping, std::span<const SegmentFd> segments);

// Opens a CUDA_IPC handle in the caller's context if that is on `gpu`, else in its primary one.
Result<Mapping> OpenIpc(const Gpu& gpu, std::string_view handle);

}  // namespace resident::client

// The handler for each hooked function. A handler declares only as many of the function's arguments
// as it needs. Only hooks.cc includes this file.
#pragma once

#include <cstring>

#include "shim/lifetime.h"
#include "shim/lookup.h"
#include "shim/uses.h"

namespace resident::shim::handlers {

// ---- Handlers that also run while there is no interposer

inline CUresult GetProcAddress(const Call& call, const char* name, void** function, int version) {
  if (const CUresult failed = call.Forward()) return failed;
  if (!function || !*function) return CUDA_SUCCESS;
  // Versions before 3.2 have 32-bit addresses, so they cannot refer to shared allocations.
  if (!SwapForHook(name, *function) && version >= 3020) OnUnhookedFunction(name);
  return CUDA_SUCCESS;
}

inline CUresult Init(const Call& call) {
  const CUresult result = call.Forward();
  if (result == CUDA_SUCCESS) StartInterposer();
  return result;
}

// ---- Contexts

inline CUresult RetainPrimary(Interposer& shim, const Call& call, CUcontext* context,
                              CUdevice device) {
  const CUresult result = call.Forward();
  if (result == CUDA_SUCCESS) shim.RecordPrimaryContext(device, *context);
  return result;
}

inline CUresult ReleasePrimary(Interposer& shim, const Call& call, CUdevice device) {
  return shim.EndPrimaryContext(call, device, /*is_reset=*/false);
}

inline CUresult ResetPrimary(Interposer& shim, const Call& call, CUdevice device) {
  return shim.EndPrimaryContext(call, device, /*is_reset=*/true);
}

inline CUresult DestroyContext(Interposer& shim, const Call& call, CUcontext context) {
  return shim.DestroyContext(call, context);
}

inline CUresult EnablePeerAccess(Interposer& shim, const Call& call, CUcontext owner) {
  return shim.EnablePeerAccess(call, owner);
}

// ---- Allocating

inline CUresult Allocate(Interposer& shim, const Call& call, CUdeviceptr* start, size_t size) {
  OnAllocation();
  return shim.Allocate(call, start, size);
}

inline CUresult AllocatePitched(Interposer& shim, const Call& call, Word, Word, size_t width,
                                size_t height) {
  return shim.AllocateOther(call, width * height, "it is pitched memory");
}

inline CUresult AllocateManaged(Interposer& shim, const Call& call, Word, size_t size) {
  return shim.AllocateOther(call, size, "it is managed memory");
}

inline CUresult AllocatePooled(Interposer& shim, const Call& call, Word, size_t size) {
  return shim.AllocateOther(call, size, "it comes from a stream-ordered pool");
}

inline CUresult AllocateUnmapped(Interposer& shim, const Call& call, Word, size_t size) {
  return shim.AllocateOther(call, size, "the program maps it itself");
}

inline CUresult Free(Interposer& shim, const Call& call, CUdeviceptr start) {
  return shim.Free(call, start, std::nullopt);
}

inline CUresult FreeAsync(Interposer& shim, const Call& call, CUdeviceptr start, CUstream stream) {
  return shim.Free(call, start, call.Stream(stream));
}

// ---- Memory queries. They return what the driver would return for cuMemAlloc memory.

inline CUresult GetInfo(Interposer& shim, const Call& call, size_t* free) {
  const CUresult result = call.Forward();
  if (result == CUDA_SUCCESS && free) *free -= std::min(*free, shim.UnbackedSizeOnCurrentGpu());
  return result;
}

inline CUresult GetAddressRange(Interposer& shim, const Call& call, CUdeviceptr* start,
                                size_t* size, CUdeviceptr address) {
  const std::optional<Allocation::Location> location = shim.LocationAt(address);
  if (!location) return call.Forward();
  if (start) *start = location->start;
  if (size) *size = location->size;
  return CUDA_SUCCESS;
}

inline CUresult GetAttributes(Interposer& shim, const Call& call, unsigned count,
                              const CUpointer_attribute* attributes, void* const* answers,
                              CUdeviceptr address) {
  if (const CUresult failed = shim.Query(call, address)) return failed;
  const std::optional<Allocation::Location> location = shim.LocationAt(address);
  for (unsigned i = 0; location && i < count; ++i) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_CONTEXT)
      *static_cast<CUcontext*>(answers[i]) = location->context;
    if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
      *static_cast<CUdeviceptr*>(answers[i]) = location->start;
    if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
      *static_cast<size_t*>(answers[i]) = location->size;
  }
  return CUDA_SUCCESS;
}

inline CUresult GetAttribute(Interposer& shim, const Call& call, void* answer,
                             CUpointer_attribute attribute, CUdeviceptr address) {
  return GetAttributes(shim, call, 1, &attribute, &answer, address);
}

template <size_t kArgument>
CUresult Export(Interposer& shim, const Call& call) {
  return shim.Access(call, {.targets = {call.Argument<CUdeviceptr>(kArgument)},
                            .why = "the program asked for a handle to it"});
}

// ---- Copies

inline CUresult Copy(Interposer& shim, const Call& call, CUdeviceptr to, CUdeviceptr from,
                     size_t size) {
  return shim.Copy(call, to, from, size, std::nullopt);
}

inline CUresult CopyAsync(Interposer& shim, const Call& call, CUdeviceptr to, CUdeviceptr from,
                          size_t size, CUstream stream) {
  return shim.Copy(call, to, from, size, call.Stream(stream));
}

inline CUresult CopyWithAttributes(Interposer& shim, const Call& call, CUdeviceptr to,
                                   CUdeviceptr from, Word, Word, CUstream stream) {
  return shim.Access(call, {{to}, {from}, call.Stream(stream)});
}

inline CUresult CopyPeer(Interposer& shim, const Call& call, CUdeviceptr to, Word,
                         CUdeviceptr from) {
  return shim.Access(call, {{to}, {from}});
}

inline CUresult CopyPeerAsync(Interposer& shim, const Call& call, CUdeviceptr to, Word,
                              CUdeviceptr from, Word, Word, CUstream stream) {
  return shim.Access(call, {{to}, {from}, call.Stream(stream)});
}

inline CUresult Write(Interposer& shim, const Call& call, CUdeviceptr to) {
  return shim.Access(call, {.targets = {to}});
}

inline CUresult CopyToArray(Interposer& shim, const Call& call, Word, Word, CUdeviceptr from) {
  return shim.Access(call, {.sources = {from}});
}

template <typename Description>
CUresult CopyShaped(Interposer& shim, const Call& call, const Description* copy) {
  return shim.Access(call, UseOf(copy));
}

template <typename Description>
CUresult CopyShapedAsync(Interposer& shim, const Call& call, const Description* copy,
                         CUstream stream) {
  return shim.Access(call, UseOf(copy, 1, call.Stream(stream)));
}

inline CUresult CopyShapedWithAttributes(Interposer& shim, const Call& call,
                                         const CUDA_MEMCPY3D_BATCH_OP* copy, Word,
                                         CUstream stream) {
  return shim.Access(call, UseOf(copy, 1, call.Stream(stream)));
}

// The two versions of each batch function differ only in arguments that the handlers do not read.
inline CUresult CopyBatch(Interposer& shim, const Call& call, const CUdeviceptr* to,
                          const CUdeviceptr* from, Word, size_t count) {
  if (!to || !from) return call.Forward();
  return shim.Access(call, {{to, to + count}, {from, from + count}});
}

inline CUresult CopyShapedBatch(Interposer& shim, const Call& call, size_t count,
                                const CUDA_MEMCPY3D_BATCH_OP* copies) {
  return shim.Access(call, UseOf(copies, count));
}

inline CUresult Decompress(Interposer& shim, const Call& call, const CUmemDecompressParams* jobs,
                           size_t count) {
  return shim.Access(call, UseOf(jobs, count));
}

// ---- Memsets and stream operations

template <typename Value>
CUresult MemsetAsync(Interposer& shim, const Call& call, CUdeviceptr to, Value value, size_t count,
                     CUstream stream) {
  return shim.Memset(call, to, value, sizeof value, count, call.Stream(stream));
}

template <typename Value>
CUresult Memset(Interposer& shim, const Call& call, CUdeviceptr to, Value value, size_t count) {
  return MemsetAsync(shim, call, to, value, count, nullptr);
}

inline CUresult MemsetShapedAsync(Interposer& shim, const Call& call, CUdeviceptr to, Word, Word,
                                  Word, Word, CUstream stream) {
  return shim.Access(call, {{to}, {}, call.Stream(stream)});
}

inline CUresult StreamValue(Interposer& shim, const Call& call, CUstream stream,
                            CUdeviceptr address) {
  return shim.Access(call, {{address}, {}, call.Stream(stream)});
}

inline CUresult StreamBatch(Interposer& shim, const Call& call, CUstream stream, unsigned count,
                            const CUstreamBatchMemOpParams* operations) {
  return shim.Access(call, UseOf(operations, count, call.Stream(stream)));
}

// ---- Graphs and launches

inline CUresult BeginCapture(Interposer& shim, const Call& call, CUstream stream) {
  return shim.BeginCapture(call, call.Stream(stream));
}

inline CUresult EndCapture(Interposer& shim, const Call& call, CUstream stream) {
  return shim.EndCapture(call, call.Stream(stream), /*destroys=*/false);
}

inline CUresult EndCaptureToCig(Interposer& shim, const Call& call, CUstream stream) {
  return shim.EndCaptureToCig(call, call.Stream(stream));
}

inline CUresult DestroyStream(Interposer& shim, const Call& call, CUstream stream) {
  return shim.EndCapture(call, stream, /*destroys=*/true);
}

template <typename Description, size_t kArgument>
CUresult SetNode(Interposer& shim, const Call& call) {
  return shim.Access(call, UseOf(call.Argument<const Description*>(kArgument)));
}

inline CUresult LaunchGraph(Interposer& shim, const Call& call) {
  return shim.Launch(call, /*is_graph=*/true);
}

inline CUresult Launch(Interposer& shim, const Call& call) { return shim.Launch(call); }

inline CUresult Observe(Interposer& /*shim*/, const Call& call) { return call.Forward(); }

}  // namespace resident::shim::handlers

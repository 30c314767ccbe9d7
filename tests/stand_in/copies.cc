// Pinned memory, streams, events and copies. The stand-in runs no kernels.
#include <algorithm>
#include <cstring>

#include "tests/stand_in/process.h"

using stand_in::EnterContext;
using stand_in::Process;

namespace {

using Visitor = std::function<void(std::byte* bytes, uint64_t done, uint64_t size)>;

// Visits a range region by region, as far as it is mapped with the access `needed`.
CUresult Visit(Process& process, CUdeviceptr start, uint64_t size, CUmemAccess_flags needed,
               const Visitor& visit) {
  for (uint64_t done = 0; done < size;) {
    const auto after = process.regions.upper_bound(start + done);
    if (after == process.regions.begin()) return CUDA_ERROR_INVALID_VALUE;
    const auto& [base, region] = *std::prev(after);
    const uint64_t offset = start + done - base;
    if (offset >= region.storage->size || region.access < needed) return CUDA_ERROR_INVALID_VALUE;
    const uint64_t part = std::min(size - done, region.storage->size - offset);
    if (visit) visit(region.bytes.get() + offset, done, part);
    done += part;
  }
  return CUDA_SUCCESS;
}

// The range is checked now, and again when the stream gets to it.
CUresult Enqueue(const char* function, CUstream stream, bool wait, CUdeviceptr start, uint64_t size,
                 CUmemAccess_flags needed, const Visitor& visit) {
  return EnterContext(function, [&](Process& process, CUctx_st& context) {
    if (const CUresult refused = Visit(process, start, size, needed, {})) return refused;
    CUstream_st& target = stream ? *stream : context.default_stream;
    target.queue.emplace_back([=, &process] { return Visit(process, start, size, needed, visit); });
    if (wait) target.RunUntil(UINT64_MAX);
    return context.fault;
  });
}

Visitor From(const void* source) {
  return [source](std::byte* bytes, uint64_t done, uint64_t size) {
    std::memcpy(bytes, static_cast<const std::byte*>(source) + done, size);
  };
}

Visitor To(void* destination) {
  return [destination](const std::byte* bytes, uint64_t done, uint64_t size) {
    std::memcpy(static_cast<std::byte*>(destination) + done, bytes, size);
  };
}

constexpr CUmemAccess_flags kRead = CU_MEM_ACCESS_FLAGS_PROT_READ;
constexpr CUmemAccess_flags kWrite = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;

}  // namespace

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return Enqueue(__func__, stream, /*wait=*/false, to, size, kWrite, From(from));
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  return Enqueue(__func__, nullptr, /*wait=*/true, from, size, kRead, To(to));
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return Enqueue(__func__, stream, /*wait=*/false, from, size, kRead, To(to));
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t size) {
  return Enqueue(
      __func__, nullptr, /*wait=*/true, to, size, kWrite,
      [value](std::byte* bytes, uint64_t, uint64_t part) { std::memset(bytes, value, part); });
}

CUresult cuMemHostAlloc(void** buffer, size_t size, unsigned /*flags*/) {
  return EnterContext(__func__, [&](Process& process, CUctx_st&) {
    process.pinned.insert(*buffer = std::memset(operator new(size), 0xCD, size));
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFreeHost(void* buffer) {
  return EnterContext(__func__, [&](Process& process, CUctx_st&) {
    if (!process.pinned.erase(buffer)) return CUDA_ERROR_INVALID_VALUE;
    operator delete(buffer);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  return EnterContext(__func__, [&](Process& process, CUctx_st& context) {
    process.streams.insert(*stream = new CUstream_st{.context = &context});
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return EnterContext(__func__, [&](Process&, CUctx_st& context) {
    (stream ? *stream : context.default_stream).RunUntil(UINT64_MAX);
    return context.fault;
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return EnterContext(__func__, [&](Process& process, CUctx_st&) {
    if (!process.streams.erase(stream)) return CUDA_ERROR_INVALID_HANDLE;
    stream->RunUntil(UINT64_MAX);
    delete stream;
    return CUDA_SUCCESS;
  });
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  return EnterContext(__func__, [&](Process& process, CUctx_st&) {
    process.events.insert(*event = new CUevent_st);
    return CUDA_SUCCESS;
  });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return EnterContext(__func__, [&](Process&, CUctx_st& context) {
    event->stream = stream ? stream : &context.default_stream;
    event->position = event->stream->done + event->stream->queue.size();
    return CUDA_SUCCESS;
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return EnterContext(__func__, [&](Process&, CUctx_st& context) {
    if (event->stream) event->stream->RunUntil(event->position);
    return context.fault;
  });
}

CUresult cuEventDestroy(CUevent event) {
  return EnterContext(__func__, [&](Process& process, CUctx_st&) {
    if (!process.events.erase(event)) return CUDA_ERROR_INVALID_HANDLE;
    delete event;
    return CUDA_SUCCESS;
  });
}

// What early and paged datasets need: registered memory, ordered writes, and libresident's kernels.
#include <sys/mman.h>
#include <unistd.h>

#include <bit>

#include "client/streaming/kernels.h"
#include "tests/stand_in/process.h"

using stand_in::EnterContext;
using stand_in::Process;

namespace {

// The CPU's way to device memory, with the access that the device has.
class Windows {
 public:
  explicit Windows(const Process& process) : process_(process) {}

  template <typename T>
  void Translate(T*& pointer) {
    const auto address = std::bit_cast<CUdeviceptr>(pointer);
    const auto* first = process_.RegionAt(address);
    if (!first) return;
    uint64_t size = 0;
    while (const auto* next = process_.RegionAt(first->first + size))
      size += next->second.storage->size;
    auto* start = static_cast<std::byte*>(
        mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    open_.emplace_back(start, [size](std::byte* at) { munmap(at, size); });
    for (uint64_t done = 0; done < size && done % getpagesize() == 0;) {
      const stand_in::Region& region = process_.RegionAt(first->first + done)->second;
      const bool writable = region.access == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
      std::ignore =
          mmap(start + done, region.storage->size, PROT_READ | (writable ? PROT_WRITE : 0),
               MAP_SHARED | MAP_FIXED, region.storage->file.get(), 0);
      done += region.storage->size;
    }
    pointer = reinterpret_cast<T*>(start + (address - first->first));
  }

 private:
  const Process& process_;
  std::vector<resident::Owned<std::byte*>> open_;
};

}  // namespace

Work stand_in::FeedKernel(const Process& process, std::string_view name, const void* argument) {
  return [&process, name, given = *static_cast<const resident::client::Job*>(argument)] {
    resident::client::Job job = given;
    Windows windows(process);
    for (const void** pointer : {&job.feed.slots, &job.feed.table, &job.ids})
      windows.Translate(*pointer);
    windows.Translate(job.feed.ledger);
    windows.Translate(job.to);
    if (name == "resident_wait_kernel") resident::device::WaitFor(job.feed, job.milestone);
    if (name == "resident_prefetch_kernel") PrefetchOnHost(job);
    if (name == "resident_gather_kernel") GatherOnHost(job);
    return CUDA_SUCCESS;
  };
}

CUresult cuMemHostRegister(void* start, size_t size, unsigned /*flags*/) {
  return EnterContext(__func__, [&](Process& process, CUctx_st&) {
    process.pinned[std::bit_cast<CUdeviceptr>(start)] = size;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostUnregister(void* start) {
  return EnterContext(__func__, [&](Process& process, CUctx_st&) {
    return process.pinned.erase(std::bit_cast<CUdeviceptr>(start)) ? CUDA_SUCCESS
                                                                   : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* start, unsigned /*flags*/) {
  return EnterContext(__func__, [&](Process& process, CUctx_st&) {
    *address = std::bit_cast<CUdeviceptr>(start);
    return process.IsPinned(*address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams* operations,
                            unsigned /*flags*/) {
  return EnterContext(__func__, [&](Process& process, CUctx_st& context) {
    for (unsigned i = 0; i < count; ++i) {
      if (operations[i].operation != CU_STREAM_MEM_OP_WRITE_VALUE_64)
        return CUDA_ERROR_NOT_SUPPORTED;
      context.Stream(stream).Add([&process, write = operations[i].writeValue] {
        return Move(process, write.address, std::bit_cast<CUdeviceptr>(&write.value64),
                    sizeof write.value64);
      });
    }
    return CUDA_SUCCESS;
  });
}

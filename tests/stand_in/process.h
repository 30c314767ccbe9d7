// What the driver keeps for one process.
#pragma once

#include <cuda.h>

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "common/owned.h"
#include "tests/stand_in/machine.h"

// Queued work runs as late as it may: when something waits for it. So a buffer that is reused too
// soon gives wrong bytes, and memory that is unmapped too soon gives a fault.
struct CUstream_st {
  void RunUntil(uint64_t count);

  CUcontext context = nullptr;
  std::deque<std::function<CUresult()>> queue;
  uint64_t done = 0;
};

struct CUevent_st {
  CUstream stream = nullptr;
  uint64_t position = 0;
};

struct CUctx_st {
  int retains = 0;
  std::optional<stand_in::Storage> footprint;
  CUstream_st default_stream;
  CUresult fault = CUDA_SUCCESS;  // Sticky.
};

namespace stand_in {

// Memory at a device address. The address itself is only reserved, so the CPU cannot read it.
struct Region {
  enum class Kind : uint8_t { kMapped, kAllocated, kOpened };

  Kind kind;
  std::shared_ptr<Storage> storage;
  resident::Owned<std::byte*> bytes;
  CUmemAccess_flags access = CU_MEM_ACCESS_FLAGS_PROT_NONE;
  int opens = 1;
};

struct Allocation {
  std::shared_ptr<Storage> storage;
  bool exportable;
};

struct Process {
  bool IsOrdinal(int ordinal) const {
    return ordinal >= 0 && std::cmp_less(ordinal, visible.size());
  }

  std::mutex mutex;
  pid_t initialised_by = 0;
  std::vector<int> visible;  // The machine's device numbers, by ordinal.
  std::array<CUctx_st, kDeviceCount> contexts;
  std::map<CUdeviceptr, uint64_t> ranges;
  std::map<CUdeviceptr, Region> regions;
  std::map<CUmemGenericAllocationHandle, Allocation> allocations;
  CUmemGenericAllocationHandle last_handle = 0;
  std::set<CUstream> streams;
  std::set<CUevent> events;
  std::set<void*> pinned;
};

Process& TheProcess();

// This thread's contexts, with the current one last.
std::vector<CUcontext>& ContextStack();

// Runs the body of an entry point under the process's lock, unless the driver would refuse it.
CUresult Enter(const char* function, const std::function<CUresult(Process&)>& body);

// The same for one that needs a current context that has not faulted.
CUresult EnterContext(const char* function,
                      const std::function<CUresult(Process&, CUctx_st&)>& body);

}  // namespace stand_in

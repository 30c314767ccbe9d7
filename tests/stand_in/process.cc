#include "tests/stand_in/process.h"

#include <unistd.h>

void CUstream_st::RunUntil(uint64_t count) {
  for (; done < count && !queue.empty(); ++done) {
    if (queue.front()() != CUDA_SUCCESS) context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    queue.pop_front();
  }
}

namespace stand_in {

Process& TheProcess() {
  static Process& process = *new Process;
  return process;
}

std::vector<CUcontext>& ContextStack() {
  thread_local std::vector<CUcontext> stack;
  return stack;
}

CUresult Enter(const char* function, const std::function<CUresult(Process&)>& body) {
  Process& process = TheProcess();
  if (process.initialised_by != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
  if (IsToldToFail(function)) return CUDA_ERROR_UNKNOWN;
  const std::scoped_lock lock(process.mutex);
  return body(process);
}

CUresult EnterContext(const char* function,
                      const std::function<CUresult(Process&, CUctx_st&)>& body) {
  return Enter(function, [&](Process& process) {
    if (ContextStack().empty()) return CUDA_ERROR_INVALID_CONTEXT;
    CUctx_st& context = *ContextStack().back();
    if (context.retains == 0) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    return context.fault == CUDA_SUCCESS ? body(process, context) : context.fault;
  });
}

// For tests of leaks: how many ranges, mappings, handles, streams, events, pinned buffers and
// context references this process has.
extern "C" size_t standInObjectCount() {
  Process& process = TheProcess();
  const std::scoped_lock lock(process.mutex);
  size_t count = process.ranges.size() + process.regions.size() + process.allocations.size() +
                 process.streams.size() + process.events.size() + process.pinned.size();
  for (const CUctx_st& context : process.contexts) count += context.retains;
  return count;
}

}  // namespace stand_in

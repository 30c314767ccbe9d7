// Every call that a remote program can make on its worker. The encoding follows from the signature:
// a handle travels as its id, a pointer to a handle receives a new id, any other pointer is an
// output in the reply, and the rest travel as values.
#pragma once

#include "remote/protocol/types.h"
#include "remote/protocol/wire.h"

namespace resident::remote {

enum Mode : uint32_t {
  kWaits = 0,
  // The client waits for the reply only the first time that it makes a call of this shape.
  kPosted = 1,
  // The client remembers the reply, until a kernel's attributes change.
  kCached = 2,
  // On success, the handle that is the first argument ends, with the functions or nodes in it.
  kDestroys = 4,
};

// Driver functions that the worker calls as they are.
#define REMOTE_DRIVER_CALLS(X)                                     \
  X(cuCtxGetCacheConfig, kWaits)                                   \
  X(cuCtxGetLimit, kWaits)                                         \
  X(cuCtxGetStreamPriorityRange, kCached)                          \
  X(cuCtxSetCacheConfig, kWaits)                                   \
  X(cuCtxSetLimit, kWaits)                                         \
  X(cuEventCreate, kPosted)                                        \
  X(cuEventElapsedTime, kWaits)                                    \
  X(cuEventQuery, kWaits)                                          \
  X(cuEventRecord, kPosted)                                        \
  X(cuEventRecordWithFlags, kWaits)                                \
  X(cuFuncGetAttribute, kCached)                                   \
  X(cuFuncSetAttribute, kWaits)                                    \
  X(cuFuncSetCacheConfig, kWaits)                                  \
  X(cuGraphClone, kWaits)                                          \
  X(cuGraphCreate, kWaits)                                         \
  X(cuGraphDestroy, kPosted | kDestroys)                           \
  X(cuGraphExecDestroy, kPosted | kDestroys)                       \
  X(cuGraphInstantiateWithFlags, kWaits)                           \
  X(cuGraphLaunch, kPosted)                                        \
  X(cuGraphUpload, kPosted)                                        \
  X(cuMemAddressFree, kWaits)                                      \
  X(cuMemAddressReserve, kWaits)                                   \
  X(cuMemcpyDtoDAsync, kPosted)                                    \
  X(cuMemsetD16Async, kPosted)                                     \
  X(cuMemsetD2D8Async, kPosted)                                    \
  X(cuMemsetD32Async, kPosted)                                     \
  X(cuMemsetD8Async, kPosted)                                      \
  X(cuModuleUnload, kWaits | kDestroys)                            \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, kCached) \
  X(cuStreamEndCapture, kWaits)                                    \
  X(cuStreamGetFlags, kCached)                                     \
  X(cuStreamGetPriority, kCached)                                  \
  X(cuStreamIsCapturing, kWaits)                                   \
  X(cuStreamQuery, kWaits)                                         \
  X(cuStreamSynchronize, kPosted)                                  \
  X(cuStreamWaitEvent, kPosted)

using Nodes = std::vector<CUgraphNode>;

// Calls that the worker implements, with the part of the worker that does. That part's header
// describes the call.
#define REMOTE_WORKER_CALLS(X)                                                                     \
  X(Open, kWaits, device, (Bytes, Bytes, DeviceDescription*))                                      \
  X(Close, kWaits, device, ())                                                                     \
  X(Allocate, kWaits, memory, (size_t, CUdeviceptr*, uint32_t*))                                   \
  X(AllocateAsync, kWaits, memory, (size_t, CUstream, CUdeviceptr*))                               \
  X(Free, kWaits, memory, (CUdeviceptr))                                                           \
  X(FreeAsync, kPosted, memory, (CUdeviceptr, CUstream))                                           \
  X(GetMemoryInfo, kWaits, memory, (size_t*, size_t*))                                             \
  X(GetGranularity, kCached, memory, (CUmemAllocationGranularity_flags, size_t*))                  \
  X(CreateAllocation, kWaits, memory, (size_t, Allocation*))                                       \
  X(ReleaseAllocation, kWaits | kDestroys, memory, (Allocation))                                   \
  X(Map, kWaits, memory, (CUdeviceptr, size_t, size_t, Allocation))                                \
  X(Unmap, kWaits, memory, (CUdeviceptr, size_t))                                                  \
  X(SetAccess, kWaits, memory, (CUdeviceptr, size_t, CUmemAccess_flags))                           \
  X(PrepareCopies, kPosted, copies, ())                                                            \
  X(Offer, kWaits, copies, (CUdeviceptr, size_t, uint32_t, Bytes, Digest, CUstream, OfferAnswer*)) \
  X(Upload, kPosted, copies, (Rows, Bytes, CUstream))                                              \
  X(UploadLater, kPosted, copies, (Rows, HostCallId, CUstream))                                    \
  X(Download, kPosted, copies, (Rows, HostCallId, CUstream))                                       \
  X(CopyRows, kPosted, copies, (Rows, CUdeviceptr, size_t, CUstream))                              \
  X(LaunchHostFunction, kPosted, host_calls, (HostCallId, CUstream))                               \
  X(AddCallback, kPosted, host_calls, (HostCallId, CUstream))                                      \
  X(LoadModule, kWaits, kernels, (Hash, Bytes, CUmodule*))                                         \
  X(GetFunction, kWaits, kernels, (CUmodule, std::string, CUfunction*, std::vector<Parameter>*))   \
  X(GetAttributes, kCached, kernels, (CUfunction, KernelAttributes*))                              \
  X(GetGlobal, kCached, kernels, (CUmodule, std::string, CUdeviceptr*, size_t*))                   \
  X(SuggestBlockSize, kCached, kernels, (CUfunction, size_t, int, int*, int*))                     \
  X(Launch, kPosted, kernels,                                                                      \
    (CUfunction, Grid, Block, std::vector<LaunchAttribute>, Bytes, CUstream))                      \
  X(CreateStream, kPosted, streams, (CUstream*, unsigned, int))                                    \
  X(DestroyStream, kPosted | kDestroys, streams, (CUstream))                                       \
  X(DestroyEvent, kPosted | kDestroys, streams, (CUevent))                                         \
  X(WaitForStream, kWaits, streams, (CUstream))                                                    \
  X(WaitForEvent, kWaits, streams, (CUevent))                                                      \
  X(WaitForDevice, kWaits, streams, ())                                                            \
  X(BeginCapture, kWaits, graphs, (CUstream))                                                      \
  X(AddKernelNode, kWaits, graphs, (CUgraph, Nodes, CUfunction, Grid, Block, Bytes, CUgraphNode*)) \
  X(AddChildGraphNode, kWaits, graphs, (CUgraph, Nodes, CUgraph, CUgraphNode*))                    \
  X(AddEmptyNode, kWaits, graphs, (CUgraph, Nodes, CUgraphNode*))                                  \
  X(CountNodes, kWaits, graphs, (CUgraph, size_t*))                                                \
  X(GetNode, kWaits, graphs, (CUgraph, size_t, CUgraphNode*))                                      \
  X(SetKernelNode, kWaits, graphs, (CUgraphExec, CUgraphNode, CUfunction, Grid, Block, Bytes))     \
  X(UpdateGraph, kWaits, graphs, (CUgraphExec, CUgraph, CUgraphExecUpdateResult*))

// The leading parameters of every matrix product, and a matrix with its leading dimension.
#define REMOTE_GEMM cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int
#define REMOTE_MATRIX DevicePointer, int
#define REMOTE_TYPED_MATRIX DevicePointer, cudaDataType, int

// Functions of cuBLAS that the worker calls as they are.
#define REMOTE_BLAS_CALLS(X)                                                                       \
  X(cublasCreate_v2, kWaits, (cublasHandle_t*))                                                    \
  X(cublasDestroy_v2, kWaits | kDestroys, (cublasHandle_t))                                        \
  X(cublasSetStream_v2, kPosted, (cublasHandle_t, CUstream))                                       \
  X(cublasSetWorkspace_v2, kWaits, (cublasHandle_t, DevicePointer, size_t))                        \
  X(cublasGetVersion_v2, kCached, (cublasHandle_t, int*))                                          \
  X(cublasSetMathMode, kPosted, (cublasHandle_t, cublasMath_t))                                    \
  X(cublasGetMathMode, kWaits, (cublasHandle_t, cublasMath_t*))                                    \
  X(cublasSgemm_v2, kPosted,                                                                       \
    (REMOTE_GEMM, Scalar<float>, REMOTE_MATRIX, REMOTE_MATRIX, Scalar<float>, REMOTE_MATRIX))      \
  X(cublasDgemm_v2, kPosted,                                                                       \
    (REMOTE_GEMM, Scalar<double>, REMOTE_MATRIX, REMOTE_MATRIX, Scalar<double>, REMOTE_MATRIX))    \
  X(cublasSgemmBatched, kPosted,                                                                   \
    (REMOTE_GEMM, Scalar<float>, REMOTE_MATRIX, REMOTE_MATRIX, Scalar<float>, REMOTE_MATRIX, int)) \
  X(cublasDgemmBatched, kPosted,                                                                   \
    (REMOTE_GEMM, Scalar<double>, REMOTE_MATRIX, REMOTE_MATRIX, Scalar<double>, REMOTE_MATRIX,     \
     int))                                                                                         \
  X(cublasSgemmStridedBatched, kPosted,                                                            \
    (REMOTE_GEMM, Scalar<float>, REMOTE_MATRIX, long long, REMOTE_MATRIX, long long,               \
     Scalar<float>, REMOTE_MATRIX, long long, int))                                                \
  X(cublasGemmEx, kPosted,                                                                         \
    (REMOTE_GEMM, Scalar<void>, REMOTE_TYPED_MATRIX, REMOTE_TYPED_MATRIX, Scalar<void>,            \
     REMOTE_TYPED_MATRIX, cublasComputeType_t, cublasGemmAlgo_t))                                  \
  X(cublasGemmBatchedEx, kPosted,                                                                  \
    (REMOTE_GEMM, Scalar<void>, REMOTE_TYPED_MATRIX, REMOTE_TYPED_MATRIX, Scalar<void>,            \
     REMOTE_TYPED_MATRIX, int, cublasComputeType_t, cublasGemmAlgo_t))                             \
  X(cublasGemmStridedBatchedEx, kPosted,                                                           \
    (REMOTE_GEMM, Scalar<void>, REMOTE_TYPED_MATRIX, long long, REMOTE_TYPED_MATRIX, long long,    \
     Scalar<void>, REMOTE_TYPED_MATRIX, long long, int, cublasComputeType_t, cublasGemmAlgo_t))    \
  X(cublasStrsmBatched, kPosted,                                                                   \
    (cublasHandle_t, cublasSideMode_t, cublasFillMode_t, cublasOperation_t, cublasDiagType_t, int, \
     int, Scalar<float>, REMOTE_MATRIX, REMOTE_MATRIX, int))

#define REMOTE_CALLS(X) REMOTE_DRIVER_CALLS(X) REMOTE_WORKER_CALLS(X) REMOTE_BLAS_CALLS(X)

enum class Op : uint32_t {
  // Answers a Notice::kHostCall, with its token and the bytes that it asked for. It is no call: it
  // passes the queued calls, since one of them may be waiting for the stream that it holds up.
  kHostCallDone,
#define REMOTE_ENUMERATE(name, ...) name,
  REMOTE_CALLS(REMOTE_ENUMERATE)
#undef REMOTE_ENUMERATE
};

template <Op>
struct CallTraits;

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types.
#define REMOTE_TRAITS(name, mode, ...)      \
  template <>                               \
  struct CallTraits<Op::name> {             \
    static constexpr uint32_t kMode = mode; \
    using Signature = __VA_ARGS__;          \
  };
#define REMOTE_DRIVER_TRAITS(name, mode) REMOTE_TRAITS(name, mode, decltype(::name))
#define REMOTE_WORKER_TRAITS(name, mode, part, types) REMOTE_TRAITS(name, mode, CUresult types)
#define REMOTE_BLAS_TRAITS(name, mode, types) REMOTE_TRAITS(name, mode, CUresult types)
// NOLINTEND(bugprone-macro-parentheses)
REMOTE_DRIVER_CALLS(REMOTE_DRIVER_TRAITS)
REMOTE_WORKER_CALLS(REMOTE_WORKER_TRAITS)
REMOTE_BLAS_CALLS(REMOTE_BLAS_TRAITS)

// Returns the call's name for a message.
constexpr const char* NameOf(Op op) {
#define REMOTE_NAME(name, ...) \
  if (op == Op::name) return #name;
  REMOTE_CALLS(REMOTE_NAME)
#undef REMOTE_NAME
  return "an unknown call";
}

// The client sends no more while this many bytes of its calls have not been run. So the worker can
// always read, and Op::kHostCallDone is never stuck behind calls.
inline constexpr uint64_t kWindow = 64 << 20;

// What the worker sends, with the values in each payload.
enum class Notice : uint32_t {
  kReply,     // The CUresult, and then the call's outputs.
  kFailed,    // The Op and the CUresult of a call that wanted no reply.
  kProgress,  // How many bytes of calls have been run. It is also the heartbeat.
  kOutput,    // A Channel and its new bytes.
  kHostCall,  // The HostCallId's number, a token or zero for no answer, a CUresult, and bytes.
};

// What the worker's process writes: a kernel's printf, a failed assert, and the shim's report.
enum class Channel : uint32_t { kOutput, kErrors, kReport };

}  // namespace resident::remote

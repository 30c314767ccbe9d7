// The CUDA driver is opened at run time, so that Resident also runs on machines without one.
#pragma once

#include <cuda.h>

#include <string>
#include <string_view>

#include "common/error.h"

// cuda.h defines some of these names as macros for their current versions, such as cuMemAlloc_v2.
#define RESIDENT_DRIVER_FUNCTIONS(X) \
  X(cuCtxGetCurrent)                 \
  X(cuCtxGetDevice)                  \
  X(cuCtxPopCurrent)                 \
  X(cuCtxPushCurrent)                \
  X(cuCtxSynchronize)                \
  X(cuDeviceCanAccessPeer)           \
  X(cuDeviceGet)                     \
  X(cuDeviceGetAttribute)            \
  X(cuDeviceGetCount)                \
  X(cuDeviceGetName)                 \
  X(cuDeviceGetUuid)                 \
  X(cuDevicePrimaryCtxGetState)      \
  X(cuDevicePrimaryCtxRelease)       \
  X(cuDevicePrimaryCtxRetain)        \
  X(cuDeviceTotalMem)                \
  X(cuDriverGetVersion)              \
  X(cuEventCreate)                   \
  X(cuEventDestroy)                  \
  X(cuEventQuery)                    \
  X(cuEventRecord)                   \
  X(cuEventSynchronize)              \
  X(cuGetErrorName)                  \
  X(cuInit)                          \
  X(cuIpcCloseMemHandle)             \
  X(cuIpcGetMemHandle)               \
  X(cuIpcOpenMemHandle)              \
  X(cuLaunchKernel)                  \
  X(cuMemAddressFree)                \
  X(cuMemAddressReserve)             \
  X(cuMemAlloc)                      \
  X(cuMemCreate)                     \
  X(cuMemExportToShareableHandle)    \
  X(cuMemFree)                       \
  X(cuMemFreeHost)                   \
  X(cuMemGetAllocationGranularity)   \
  X(cuMemHostAlloc)                  \
  X(cuMemHostGetDevicePointer)       \
  X(cuMemHostRegister)               \
  X(cuMemHostUnregister)             \
  X(cuMemImportFromShareableHandle)  \
  X(cuMemMap)                        \
  X(cuMemRelease)                    \
  X(cuMemSetAccess)                  \
  X(cuMemUnmap)                      \
  X(cuMemcpy)                        \
  X(cuMemcpy2DAsync)                 \
  X(cuMemcpyAsync)                   \
  X(cuMemcpyDtoDAsync)               \
  X(cuMemcpyDtoHAsync)               \
  X(cuMemcpyHtoDAsync)               \
  X(cuMemsetD32Async)                \
  X(cuMemsetD8)                      \
  X(cuMemsetD8Async)                 \
  X(cuModuleGetFunction)             \
  X(cuModuleLoadData)                \
  X(cuModuleUnload)                  \
  X(cuPointerGetAttributes)          \
  X(cuStreamBatchMemOp)              \
  X(cuStreamCreate)                  \
  X(cuStreamDestroy)                 \
  X(cuStreamGetCtx)                  \
  X(cuStreamIsCapturing)             \
  X(cuStreamQuery)                   \
  X(cuStreamSynchronize)             \
  X(cuThreadExchangeStreamCaptureMode)

// Calls a driver function, and gives its result as a Status.
#define CALL_DRIVER(driver, function, ...) (driver).Check((driver).function(__VA_ARGS__), #function)

namespace resident {

// The driver's function table. It is cheap to copy and stays valid for the life of the process.
struct Driver {
  // Loads and initialises libcuda.so.1. That creates no context. Fails with DEVICE_NOT_VISIBLE if
  // there is no driver or no GPU.
  static Result<Driver> Open();

  Status Check(CUresult result, std::string_view function) const;

  // The newest CUDA version that the driver supports, as in "12.2".
  std::string Version() const;

  // Fails with DRIVER_FAILED if the driver is too old to load Resident's kernels.
  Status CheckVersion() const;

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define RESIDENT_DECLARE(function) decltype(&::function) function = nullptr;
  RESIDENT_DRIVER_FUNCTIONS(RESIDENT_DECLARE)
#undef RESIDENT_DECLARE
};

}  // namespace resident

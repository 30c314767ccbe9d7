// Names: of entry points, for CUDA's own bindings, and of errors.
#include <cuda.h>
#include <dlfcn.h>

#include <string>

#include "tests/stand_in/machine.h"

CUresult cuGetProcAddress(const char* symbol, void** function, int /*version*/, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* found) {
  void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *function = nullptr;
  for (const std::string suffix : {"_v2_ptds", "_v2_ptsz", "_ptds", "_ptsz", "_v2", ""}) {
    if (suffix.contains("_pt") && flags != CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) continue;
    if (!*function) *function = dlsym(self, (symbol + suffix).c_str());
  }
  if (found) {
    *found = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return CUDA_SUCCESS;
}

CUresult FirstGetProcAddress(const char*, void**, int, cuuint64_t) asm("cuGetProcAddress");
CUresult FirstGetProcAddress(const char* symbol, void** function, int version, cuuint64_t flags) {
  cuGetProcAddress(symbol, function, version, flags, nullptr);
  return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuDriverGetVersion(int* version) {
  *version = static_cast<int>(stand_in::Setting("version", CUDA_VERSION));
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
#define NAME(code) \
  case code:       \
    *name = #code; \
    return CUDA_SUCCESS
  switch (error) {
    NAME(CUDA_SUCCESS);
    NAME(CUDA_ERROR_CONTEXT_IS_DESTROYED);
    NAME(CUDA_ERROR_DEVICE_UNAVAILABLE);
    NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
    NAME(CUDA_ERROR_INVALID_CONTEXT);
    NAME(CUDA_ERROR_INVALID_DEVICE);
    NAME(CUDA_ERROR_INVALID_HANDLE);
    NAME(CUDA_ERROR_INVALID_VALUE);
    NAME(CUDA_ERROR_NO_DEVICE);
    NAME(CUDA_ERROR_NOT_INITIALIZED);
    NAME(CUDA_ERROR_NOT_SUPPORTED);
    NAME(CUDA_ERROR_OUT_OF_MEMORY);
    NAME(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    NAME(CUDA_ERROR_UNKNOWN);
    NAME(CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    default:
      *name = nullptr;
      return CUDA_ERROR_INVALID_VALUE;
  }
}

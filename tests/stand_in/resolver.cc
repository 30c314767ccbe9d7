// Names: of entry points, for CUDA's own bindings, and of errors.
#include <cuda.h>
#include <dlfcn.h>

#include <string>

CUresult cuGetProcAddress(const char* symbol, void** function, int /*version*/,
                          cuuint64_t /*flags*/, CUdriverProcAddressQueryResult* found) {
  void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *function = dlsym(self, (std::string(symbol) + "_v2").c_str());
  if (!*function) *function = dlsym(self, symbol);
  if (found) {
    *found = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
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
    default:
      *name = nullptr;
      return CUDA_ERROR_INVALID_VALUE;
  }
}

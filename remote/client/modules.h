// Modules, and the kernels and variables that nvcc's generated code registers. A fat binary goes to
// the node when something in it is first used, or earlier through PreloadModules.
#pragma once

#include <cuda.h>

#include <cstddef>

namespace resident::remote::client {

CUresult LoadModule(CUmodule* module, const void* image);
CUresult LoadModuleWithOptions(CUmodule* module, const void* image, unsigned count,
                               CUjit_option* options, void** values);
CUresult LoadModuleFile(CUmodule* module, const char* path);
CUresult UnloadModule(CUmodule module);
CUresult GetFunction(CUfunction* function, CUmodule module, const char* name);
CUresult GetGlobal(CUdeviceptr* address, size_t* size, CUmodule module, const char* name);

// These have the leading parameters of __cudaRegisterFatBinary and its companions.
void** RegisterFatBinary(void* wrapper);
void UnregisterFatBinary(void** binary);
void RegisterSymbol(void** binary, const void* on_host, const char* unused, const char* name);

// Once in a session, loads all the registered fat binaries if they are few and small, so that the
// first launches do not wait for that. One that fails to load is tried again when it is used.
void PreloadModules();

// `kernel` is a registered kernel's address on the host, or a function's handle.
CUresult FindFunction(CUfunction* function, const void* kernel);
CUresult FindVariable(const void* variable, CUdeviceptr* address, size_t* size);

}  // namespace resident::remote::client

#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "remote/worker/libraries.h"
#include "remote/worker/module_cache.h"

namespace resident::remote {

// Modules, their functions and variables, and launches.
class Kernels {
 public:
  Kernels(const Cuda& cuda, ModuleCache cache) : cuda_(cuda), cache_(std::move(cache)) {}

  // An empty `image` stands for the cached one with that hash. If there is none, the result is
  // CUDA_ERROR_FILE_NOT_FOUND.
  CUresult LoadModule(const Hash& hash, Bytes image, CUmodule* module) const;

  CUresult GetFunction(CUmodule module, const std::string& name, CUfunction* function,
                       std::vector<Parameter>* parameters);
  CUresult GetAttributes(CUfunction function, KernelAttributes* attributes) const;
  CUresult GetGlobal(CUmodule module, const std::string& name, CUdeviceptr* address,
                     size_t* size) const;

  // Calls cuOccupancyMaxPotentialBlockSize.
  CUresult SuggestBlockSize(CUfunction function, size_t shared_bytes, int limit, int* grid,
                            int* block) const;

  CUresult Launch(CUfunction function, Grid grid, Block block,
                  const std::vector<LaunchAttribute>& attributes, Bytes arguments,
                  CUstream stream) const;

  // Returns a pointer to each of the packed arguments, or nullopt if they have another size than
  // the function's parameters.
  std::optional<std::vector<void*>> Unpack(CUfunction function, Bytes arguments) const;

 private:
  const Cuda& cuda_;
  const ModuleCache cache_;
  std::unordered_map<CUfunction, std::vector<Parameter>> parameters_;
};

}  // namespace resident::remote

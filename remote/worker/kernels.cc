#include "remote/worker/kernels.h"

#include <cstring>

#include "remote/protocol/image.h"

namespace resident::remote {

CUresult Kernels::LoadModule(const Hash& hash, Bytes image, CUmodule* module) const {
  std::string whole = image.empty() ? cache_.Find(hash) : std::string(image);
  const size_t size = whole.size();
  if (size == 0) return CUDA_ERROR_FILE_NOT_FOUND;
  whole.append(kImageHeaderSize, '\0');
  if (ImageSize(whole.data()) != size) return CUDA_ERROR_INVALID_IMAGE;
  RETURN_IF_FAILED(cuda_.cuModuleLoadData(module, whole.data()));
  if (!image.empty()) cache_.Add(image);
  return CUDA_SUCCESS;
}

CUresult Kernels::GetFunction(CUmodule module, const std::string& name, CUfunction* function,
                              std::vector<Parameter>* parameters) {
  RETURN_IF_FAILED(cuda_.cuModuleGetFunction(function, module, name.c_str()));
  for (size_t offset = 0, size = 0;;) {
    const CUresult result = cuda_.cuFuncGetParamInfo(*function, parameters->size(), &offset, &size);
    if (result == CUDA_ERROR_INVALID_VALUE) break;  // There are no more parameters.
    if (result != CUDA_SUCCESS) return result;
    parameters->push_back({static_cast<uint32_t>(offset), static_cast<uint32_t>(size)});
  }
  parameters_[*function] = *parameters;
  return CUDA_SUCCESS;
}

CUresult Kernels::GetAttributes(CUfunction function, KernelAttributes* attributes) const {
  for (int number = 0; int& value : *attributes) {
    const auto attribute = static_cast<CUfunction_attribute>(number++);
    RETURN_IF_FAILED(cuda_.cuFuncGetAttribute(&value, attribute, function));
  }
  return CUDA_SUCCESS;
}

CUresult Kernels::GetGlobal(CUmodule module, const std::string& name, CUdeviceptr* address,
                            size_t* size) const {
  return cuda_.cuModuleGetGlobal(address, size, module, name.c_str());
}

CUresult Kernels::SuggestBlockSize(CUfunction function, size_t shared_bytes, int limit, int* grid,
                                   int* block) const {
  return cuda_.cuOccupancyMaxPotentialBlockSize(grid, block, function, nullptr, shared_bytes,
                                                limit);
}

CUresult Kernels::Launch(CUfunction function, Grid grid, Block block,
                         const std::vector<LaunchAttribute>& attributes, Bytes arguments,
                         CUstream stream) const {
  std::optional<std::vector<void*>> pointers = Unpack(function, arguments);
  if (!pointers) return CUDA_ERROR_INVALID_VALUE;
  if (attributes.empty()) {
    return cuda_.cuLaunchKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                                block.shared_bytes, stream, pointers->data(), nullptr);
  }
  std::vector<CUlaunchAttribute> expanded;
  for (const auto& [id, value] : attributes) {
    if (LaunchAttributeSize(id) == 0) return CUDA_ERROR_NOT_SUPPORTED;
    CUlaunchAttribute& attribute = expanded.emplace_back();
    attribute.id = static_cast<CUlaunchAttributeID>(id);
    std::memcpy(&attribute.value, value.data(), LaunchAttributeSize(id));
  }
  const CUlaunchConfig config{grid.x,
                              grid.y,
                              grid.z,
                              block.x,
                              block.y,
                              block.z,
                              block.shared_bytes,
                              stream,
                              expanded.data(),
                              static_cast<unsigned>(expanded.size())};
  return cuda_.cuLaunchKernelEx(&config, function, pointers->data(), nullptr);
}

std::optional<std::vector<void*>> Kernels::Unpack(CUfunction function, Bytes arguments) const {
  const std::vector<Parameter>& parameters = parameters_.at(function);
  if (arguments.size() != PackedSize(parameters)) return std::nullopt;
  std::vector<void*> pointers;
  pointers.reserve(parameters.size());
  for (const Parameter& parameter : parameters) {
    pointers.push_back(const_cast<char*>(arguments.data()) + parameter.offset);
  }
  return pointers;
}

}  // namespace resident::remote

#include "remote/client/kernels.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "remote/client/current_call.h"
#include "remote/client/modules.h"
#include "remote/client/request.h"

namespace resident::remote::client {
namespace {

struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  CUstream stream = nullptr;
};

// A launch's arguments may launch kernels themselves, so this is a stack.
constinit thread_local std::array<Configuration, 16> configurations{};
constinit thread_local size_t configuration_count = 0;

bool IsAllowed(const Grid& grid) {
  const auto fits = [](uint32_t size, CUdevice_attribute limit) {
    return size > 0 && std::cmp_less_equal(size, TheSession().device.attributes[limit]);
  };
  return fits(grid.x, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X) &&
         fits(grid.y, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y) &&
         fits(grid.z, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z);
}

// Returns the packed arguments that cuLaunchKernel's `extra` has.
Bytes BufferIn(void** extra) {
  const char* start = nullptr;
  size_t size = 0;
  for (; extra && *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) start = static_cast<char*>(extra[1]);
    if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<size_t*>(extra[1]);
  }
  return {start, start ? size : 0};
}

CUresult Send(const PackedLaunch& launch, std::span<const CUlaunchAttribute> given,
              CUstream stream) {
  std::vector<LaunchAttribute> attributes;
  bool restricts_grid = false;
  for (const CUlaunchAttribute& attribute : given) {
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_IGNORE) continue;
    const size_t size = LaunchAttributeSize(attribute.id);
    if (size == 0) return Unsupported(Cat("the launch attribute ", int{attribute.id}));
    std::memcpy(attributes.emplace_back(attribute.id).value.data(), &attribute.value, size);
    restricts_grid |= attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE ||
                      attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  }
  return CallOrWait<Op::Launch>(restricts_grid, launch.function, launch.grid, launch.block,
                                attributes, launch.arguments, stream);
}

// The two APIs lay their attributes out alike.
static_assert(sizeof(cudaLaunchAttribute) == sizeof(CUlaunchAttribute));

// Runs a call that changes what the node would say about a kernel.
CUresult ChangeKernel(const void* kernel, const auto& change) {
  CUfunction function = nullptr;
  RETURN_IF_FAILED(FindFunction(&function, kernel));
  RETURN_IF_FAILED(change(function));
  const std::unique_lock lock = TheSession().Lock();
  TheSession().cached_outputs.clear();
  return CUDA_SUCCESS;
}

}  // namespace

CUresult PackedLaunch::Pack(const void* kernel, dim3 grid_size, dim3 block_size,
                            size_t shared_bytes, void** parameters, void** extra) {
  RETURN_IF_FAILED(FindFunction(&function, kernel));
  grid = {grid_size.x, grid_size.y, grid_size.z};
  block = {block_size.x, block_size.y, block_size.z, static_cast<uint32_t>(shared_bytes)};
  if (!IsAllowed(grid) || shared_bytes != block.shared_bytes) return CUDA_ERROR_INVALID_VALUE;

  Session& session = TheSession();
  const std::unique_lock lock = session.Lock();
  const std::vector<Parameter>& layout = session.parameters[function];
  arguments = BufferIn(extra);
  if (!parameters && arguments.size() < PackedSize(layout)) return CUDA_ERROR_INVALID_VALUE;
  arguments.resize(PackedSize(layout));
  for (const auto& [offset, size] : layout) {
    if (parameters) std::memcpy(&arguments[offset], *parameters++, size);
    const auto word = Reader(Bytes(arguments).substr(offset, size)).Get<uint64_t>();
    if (size == sizeof word && session.pinned_memory.Find(word) &&
        !session.device_memory.Find(word)) {
      return Unsupported("an argument that points to pinned host memory");
    }
  }
  return CUDA_SUCCESS;
}

CUresult Launch(const void* kernel, dim3 grid, dim3 block, void** parameters, size_t shared_bytes,
                CUstream stream) {
  const cudaLaunchConfig_t config{grid, block, shared_bytes, stream};
  return LaunchWithConfig(&config, kernel, parameters);
}

CUresult LaunchCooperative(const void* kernel, dim3 grid, dim3 block, void** parameters,
                           size_t shared_bytes, CUstream stream) {
  cudaLaunchAttribute cooperative{.id = cudaLaunchAttributeCooperative, .val = {.cooperative = 1}};
  const cudaLaunchConfig_t config{grid, block, shared_bytes, stream, &cooperative, 1};
  return LaunchWithConfig(&config, kernel, parameters);
}

CUresult LaunchWithConfig(const cudaLaunchConfig_t* config, const void* kernel, void** parameters) {
  PackedLaunch launch;
  RETURN_IF_FAILED(launch.Pack(kernel, config->gridDim, config->blockDim, config->dynamicSmemBytes,
                               parameters, nullptr));
  return Send(launch, {reinterpret_cast<const CUlaunchAttribute*>(config->attrs), config->numAttrs},
              config->stream);
}

CUresult LaunchFunction(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  const CUlaunchConfig config{grid_x,  grid_y,  grid_z,       block_x,
                              block_y, block_z, shared_bytes, stream};
  return LaunchFunctionWithConfig(&config, function, parameters, extra);
}

CUresult LaunchFunctionWithConfig(const CUlaunchConfig* config, CUfunction function,
                                  void** parameters, void** extra) {
  PackedLaunch launch;
  const CUresult packed =
      launch.Pack(function, {config->gridDimX, config->gridDimY, config->gridDimZ},
                  {config->blockDimX, config->blockDimY, config->blockDimZ}, config->sharedMemBytes,
                  parameters, extra);
  if (packed == RuntimeError(cudaErrorInvalidDeviceFunction)) return CUDA_ERROR_INVALID_HANDLE;
  return packed ? packed : Send(launch, {config->attrs, config->numAttrs}, config->hStream);
}

unsigned PushConfiguration(dim3 grid, dim3 block, size_t shared_bytes, CUstream stream) {
  if (configuration_count == configurations.size()) {
    this_thread.call = "A launch";
    return this_thread.last_error = static_cast<cudaError_t>(Unsupported("16 others around it"));
  }
  configurations[configuration_count++] = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t PopConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, CUstream* stream) {
  if (configuration_count == 0) return this_thread.last_error = cudaErrorMissingConfiguration;
  const Configuration& last = configurations[--configuration_count];
  *grid = last.grid;
  *block = last.block;
  *shared_bytes = last.shared_bytes;
  *stream = last.stream;
  return cudaSuccess;
}

// The program keeps the handle across resets, so it is the kernel's address and not a function.
cudaError_t GetKernel(const void** handle, const void* kernel) {
  *handle = kernel;
  return cudaSuccess;
}

CUresult GetKernelAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  CUfunction function = nullptr;
  RETURN_IF_FAILED(FindFunction(&function, kernel));
  KernelAttributes values{};
  RETURN_IF_FAILED(Call<Op::GetAttributes>(function, &values));
  const auto [threads, shared, constant, local, registers, ptx, binary, cache_mode, dynamic,
              carveout, must_set_cluster, width, height, depth, non_portable, policy] = values;
  *attributes = {static_cast<size_t>(shared),
                 static_cast<size_t>(constant),
                 static_cast<size_t>(local),
                 threads,
                 registers,
                 ptx,
                 binary,
                 cache_mode,
                 dynamic,
                 carveout,
                 must_set_cluster,
                 width,
                 height,
                 depth,
                 policy,
                 non_portable};
  return CUDA_SUCCESS;
}

CUresult SetKernelAttribute(const void* kernel, CUfunction_attribute attribute, int value) {
  return ChangeKernel(kernel, [&](CUfunction function) {
    return Call<Op::cuFuncSetAttribute>(function, attribute, value);
  });
}

CUresult SetCacheConfig(const void* kernel, CUfunc_cache config) {
  return ChangeKernel(kernel, [&](CUfunction function) {
    return Call<Op::cuFuncSetCacheConfig>(function, config);
  });
}

CUresult GetOccupancy(int* blocks, const void* kernel, int block_size, size_t shared_bytes,
                      unsigned flags) {
  CUfunction function = nullptr;
  RETURN_IF_FAILED(FindFunction(&function, kernel));
  return Call<Op::cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags>(
      blocks, function, block_size, shared_bytes, flags);
}

CUresult SuggestBlockSize(int* grid, int* block, CUfunction function, CUoccupancyB2DSize shared_for,
                          size_t shared_bytes, int limit) {
  if (shared_for) return Unsupported("a function for the shared memory's size");
  return Call<Op::SuggestBlockSize>(function, shared_bytes, limit, grid, block);
}

}  // namespace resident::remote::client

// The values that calls carry, beyond the driver's own scalars.
#pragma once

#include <cublas_api.h>
#include <cuda.h>

#include <array>
#include <climits>
#include <cstdint>
#include <span>
#include <tuple>

#include "common/digest.h"

// Returns the result of a call that has failed.
#define RETURN_IF_FAILED(...)                                 \
  do {                                                        \
    if (const CUresult failed = (__VA_ARGS__)) return failed; \
  } while (false)

namespace resident::remote {

// Memory from cuMemCreate. The driver's own handle for it is a plain integer.
using Allocation = struct AllocationTag*;

// A handle travels as an id that the client chooses. The id's lowest bits give the handle's type,
// and the id zero is the legacy default stream.
using HandleTypes = std::tuple<CUstream, CUevent, CUmodule, CUfunction, CUgraph, CUgraphExec,
                               CUgraphNode, Allocation, cublasHandle_t>;
inline constexpr uint64_t kIdStep = 16;

template <typename T>
inline constexpr uint64_t kTypeBits = []<typename... Types>(std::tuple<Types...>*) {
  uint64_t index = 0;
  std::ignore = (... || (std::is_same_v<T, Types> || (++index, false)));
  return index;
}(static_cast<HandleTypes*>(nullptr));

template <typename T>
concept Handle = kTypeBits<T> < std::tuple_size_v<HandleTypes>;

// What the client needs to know to answer questions about the GPU itself.
struct DeviceDescription {
  static constexpr int kUnknown = INT_MIN;

  uint64_t total_memory;
  std::array<char, 256> name;
  CUuuid uuid;
  int driver_version;
  std::array<int, 255> attributes;  // Indexed by CUdevice_attribute.
};

// Copies between the machines are split into chunks of at most this size.
inline constexpr uint64_t kChunkSize = kBlockSize;

// The driver takes a copy of up to this size from pageable memory at once, even for a busy stream.
inline constexpr uint64_t kSmallCopySize = 64 << 10;

// `height` rows of `width` bytes, whose starts are `pitch` apart. They travel without the gaps.
struct Rows {
  static Rows Plain(uint64_t address, uint64_t size) { return {address, size, size, 1}; }

  uint64_t size() const { return width * height; }
  uint64_t end() const { return address + (pitch * (height - 1)) + width; }
  bool is_small() const { return height == 1 && width <= kSmallCopySize; }
  bool is_chunk() const {
    return width > 0 && width <= kChunkSize && height > 0 && height <= kChunkSize / width;
  }
  bool operator==(const Rows&) const = default;

  uint64_t address;
  uint64_t pitch;
  uint64_t width;
  uint64_t height;
};

// Names something that the client must do when a stream gets there. One that is captured in a graph
// repeats at each launch.
struct HostCallId {
  uint32_t number;
  uint32_t repeats;
};

// The values in cudaFuncAttributes, by CUfunction_attribute.
using KernelAttributes =
    std::array<int, CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE + 1>;

// The place of a kernel's argument in the packed arguments.
struct Parameter {
  uint32_t offset;
  uint32_t size;
};

inline size_t PackedSize(std::span<const Parameter> parameters) {
  return parameters.empty() ? 0 : parameters.back().offset + parameters.back().size;
}

struct Grid {
  uint32_t x, y, z;
};

struct Block {
  uint32_t x, y, z;
  uint32_t shared_bytes;
};

struct LaunchAttribute {
  uint32_t id;
  std::array<char, 28> value;
};

// Returns how many bytes of CUlaunchAttributeValue an attribute uses. Returns zero for attributes
// that are not supported, which are those that contain a handle or a host address.
constexpr size_t LaunchAttributeSize(uint32_t id) {
  switch (id) {
    case CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW:
      return sizeof LaunchAttribute::value;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION:
      return sizeof(Grid);
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP:
      return sizeof(CUlaunchMemSyncDomainMap);
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN:
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
    case CU_LAUNCH_ATTRIBUTE_PRIORITY:
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
      return sizeof(int);
    default:
      return 0;
  }
}

// The answer to an offer of an upload's hashes.
enum class OfferAnswer : uint32_t { kAccepted, kSendBytes, kSendBytesAndStopOffering };

// A pointer to GPU memory in a call of cuBLAS.
struct DevicePointer {
  uint64_t address;
};

// The value of an alpha or beta in a call of cuBLAS. With void, the call's types give its size.
template <typename T>
struct alignas(16) Scalar {
  std::array<char, 16> bytes;
};

// Replies carry a status of cuBLAS as a CUresult with this offset.
inline constexpr int kBlasErrors = 1000;

// The type in cuBLAS's own signature of an argument that travels as T.
template <typename T>
struct BlasParameter {
  using Type = T;
};
template <>
struct BlasParameter<DevicePointer> {
  using Type = void*;
};
template <typename T>
struct BlasParameter<Scalar<T>> {
  using Type = const T*;
};

}  // namespace resident::remote

#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "common/digest.h"

namespace resident::server {

// As resident.v1.Tensor.
struct Tensor {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  uint64_t offset = 0;
  uint64_t size = 0;

  bool operator==(const Tensor&) const = default;
};

// Sorted by key.
using Metadata = std::vector<std::pair<std::string, std::string>>;

// Where a version's tensors lie in each of its replicas.
struct Layout {
  // Files promise no alignment, and a misaligned weight makes a matmul several times slower.
  static constexpr uint64_t kAlignment = 256;

  // Past any device, and far from overflowing.
  static constexpr uint64_t kMaxSize = uint64_t{1} << 50;

  // Places `tensor` after the others, and returns the offset that it gets.
  uint64_t Append(Tensor tensor);

  std::vector<Tensor> tensors;
  Metadata metadata;
  uint64_t size = 0;

  bool operator==(const Layout&) const = default;
};

}  // namespace resident::server

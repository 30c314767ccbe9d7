#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "common/digest.h"

namespace resident::server {

struct ByteRange {
  uint64_t end() const { return offset + size; }

  uint64_t offset = 0;
  uint64_t size = 0;
};

// Mirrors resident.v1.Tensor, which documents the fields.
struct Tensor {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  uint64_t offset = 0;
  uint64_t size = 0;

  bool operator==(const Tensor&) const = default;
};

// The entries are sorted by key.
using Metadata = std::vector<std::pair<std::string, std::string>>;

// A version's canonical layout, which defines its digest and the bytes that are read and stored.
struct Layout {
  // Files guarantee no alignment, and a misaligned weight makes a matmul several times slower.
  static constexpr uint64_t kAlignment = 256;

  // This is more than any device holds, and small enough that sums of sizes cannot overflow.
  static constexpr uint64_t kMaxSize = uint64_t{1} << 50;

  // Places `tensor` after the others, and returns its offset.
  uint64_t Append(Tensor tensor);

  std::vector<Tensor> tensors;
  Metadata metadata;
  uint64_t size = 0;

  bool operator==(const Layout&) const = default;
};

}  // namespace resident::server

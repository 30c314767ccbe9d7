#pragma once

#include <cstdint>
#include <string_view>

namespace resident::server {

// An element type. Quantised ones store each run of `block` elements of a row together.
struct Dtype {
  std::string_view name;   // As in safetensors or GGUF.
  std::string_view alias;  // As in numpy and torch.
  uint64_t bits;           // Of a block.
  int64_t block = 1;

  // These are null if there is none.
  static const Dtype* Named(std::string_view name);
  static const Dtype* AsTyped(std::string_view name_or_alias);

  // The bytes that trade places between big-endian and little-endian: those of one number.
  uint64_t word() const { return bits / (name.starts_with('C') ? 16 : 8); }
};

}  // namespace resident::server

#pragma once

#include <cstdint>
#include <string_view>

namespace resident::server {

// An element type. A quantised type stores a row in blocks of `block` elements.
struct Dtype {
  std::string_view name;   // The name in safetensors or GGUF.
  std::string_view alias;  // The name in numpy and torch.
  uint64_t bits;           // The size of one block.
  int64_t block = 1;

  // Both lookups return null for an unknown type. FromNameOrAlias ignores case.
  static const Dtype* Named(std::string_view name);
  static const Dtype* FromNameOrAlias(std::string_view name_or_alias);

  // The number of bytes that a change of byte order reverses. A complex number has two such words.
  uint64_t word() const { return bits / (name.starts_with('C') ? 16 : 8); }
};

}  // namespace resident::server

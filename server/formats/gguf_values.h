// The numbers, strings and arrays that a GGUF header is made of.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <string>

#include "server/formats/header.h"
#include "server/formats/header_buffer.h"

namespace resident::server {

// After its first failure it gives zeros and empty text, so a caller need only check status()
// before it relies on what it has read.
class GgufReader {
 public:
  explicit GgufReader(const File& file) : file_(file), buffer_(file, 0, file.size()) {}

  const Status& status() const { return status_; }
  uint64_t offset() const { return buffer_.offset(); }

  template <typename T>
  T Number() {
    std::array<char, sizeof(T)> bytes{};
    Fill(bytes);
    if (big_endian) std::ranges::reverse(bytes);
    return std::bit_cast<T>(bytes);
  }

  // A count of things that take at least `each` bytes. It fails if they cannot be there.
  uint64_t Count(uint64_t each);

  std::string String();

  // A value after its type. A string is itself, and anything else is JSON.
  std::string Value();

  bool big_endian = false;

 private:
  bool Has(uint64_t count, uint64_t each);
  void Fill(std::span<char> bytes);
  void AppendJson(uint32_t type, int depth, std::string& json);
  void Note(Failure failure);

  const File& file_;
  HeaderBuffer buffer_;
  Status status_;
  uint64_t text_size_ = 0;  // Of the values so far.
};

}  // namespace resident::server

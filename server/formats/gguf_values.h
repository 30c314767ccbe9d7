// The numbers, strings and arrays that a GGUF header is made of.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <string>

#include "server/formats/header.h"

namespace resident::server {

// After its first failure the reader returns zeros and empty strings, so a caller needs to check
// status() only before it relies on what it has read.
class GgufReader {
 public:
  GgufReader(const File& file, HeaderBudget& budget)
      : file_(file), budget_(budget), buffer_(file, 0, file.size()) {}

  const Status& status() const { return status_; }
  uint64_t offset() const { return buffer_.offset(); }

  template <typename T>
  T Number() {
    std::array<char, sizeof(T)> bytes{};
    Fill(bytes);
    if (big_endian) std::ranges::reverse(bytes);
    return std::bit_cast<T>(bytes);
  }

  // Reads a count of items of at least `item_size` bytes each. Fails if the file cannot hold them.
  uint64_t Count(uint64_t item_size);

  std::string String();

  // Reads a type and a value. Returns a string as it is, and any other value as JSON.
  std::string Value();

  bool big_endian = false;

 private:
  bool CheckAvailable(uint64_t count, uint64_t item_size);
  void ChargeUpTo(uint64_t size);
  void AppendString(bool as_json, std::string& text);
  void Fill(std::span<char> bytes);
  void AppendJson(uint32_t type, int depth, std::string& json);
  void UpdateStatus(Status status);

  const File& file_;
  HeaderBudget& budget_;
  HeaderBuffer buffer_;
  Status status_;
  uint64_t text_size_ = 0;  // The total size of the values returned so far.
  uint64_t charged_ = 0;    // The bytes that this file has added to the budget.
};

}  // namespace resident::server

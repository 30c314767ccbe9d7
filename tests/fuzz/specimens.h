// Small files of each format, for tests to read and to damage.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace resident {

// Returns the numbers' little-endian bytes.
std::string Packed(const auto&... numbers) {
  return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
}

std::string Npy(const std::string& dictionary, const std::string& data, char version = 1);
std::string Npy(const std::string& type, const std::string& shape, const std::string& data);

std::string Safetensors(const std::string& header, const std::string& data);
std::string SafetensorsEntry(const std::string& name, const std::string& dtype,
                             const std::string& shape, uint64_t begin, uint64_t end);

std::string Zip(const std::vector<std::pair<std::string, std::string>>& members, bool deflated);

// An entry is a GgufString, a type and a value.
std::string Gguf(const std::vector<std::string>& entries, const std::vector<std::string>& tensors,
                 const std::string& data);
std::string GgufString(const std::string& text);
std::string GgufTensor(const std::string& name, const std::vector<int64_t>& innermost_first,
                       uint32_t type, uint64_t offset);

// Returns part 0 or 1 of a file that is split in two. Each part has one tensor of four bytes.
std::string GgufPart(uint16_t index, const std::string& tensor);

}  // namespace resident

// The parts that messages are made of.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

namespace resident {

inline void Append(std::string& text, std::string_view part) { text += part; }
void Append(std::string& text, std::integral auto part) { text += std::to_string(part); }

// Joins strings and integers.
std::string Cat(const auto&... parts) {
  std::string text;
  (Append(text, parts), ...);
  return text;
}

// "1 reader", "3 readers".
std::string Count(uint64_t count, std::string_view noun);

// "512 B", "1.5 GiB".
std::string ByteSize(uint64_t bytes);

std::string Hex(std::string_view bytes);

bool IsUtf8(std::string_view text);

// Makes a user's text safe for a log or a terminal: control characters and bytes that are not UTF-8
// become \xNN. A result that would pass about `limit` bytes ends in "...".
std::string Printable(std::string_view text, size_t limit = 512);

// Printable, in double quotes.
std::string Quote(std::string_view text);

}  // namespace resident

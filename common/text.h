// Functions for building messages.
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

// Formats a count, such as "1 reader" or "3 readers".
std::string Count(uint64_t count, std::string_view noun);

// Formats a size, such as "512 B" or "1.5 GiB".
std::string ByteSize(uint64_t bytes);

std::string Hex(std::string_view bytes);

bool IsUtf8(std::string_view text);

// Makes a user's text safe for a log or a terminal. Each byte of the following becomes \xNN:
// invalid UTF-8, control characters, line and paragraph separators, bidirectional controls, and
// other invisible characters. A joiner or variation selector is kept where a script or an emoji can
// need it. A result that would exceed about `limit` bytes ends in "...".
std::string Printable(std::string_view text, size_t limit = 512);

// Returns Printable(text) in double quotes.
std::string Quote(std::string_view text);

// Makes serialized JSON safe for a terminal without changing the value that it encodes. Characters
// that Printable escapes become \uNNNN. `json` must be valid JSON in UTF-8.
std::string PrintableJson(std::string_view json);

}  // namespace resident

#include "common/text.h"

#include <array>

namespace resident {
namespace {

struct Character {
  char32_t code = 0;
  size_t size = 0;  // Zero if the bytes are no character.
};

Character FirstCharacter(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t size = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC0 || lead > 0xF7 || text.size() < size) return {};

  char32_t code = lead & (0x7FU >> size);
  for (const char next : text.substr(1, size - 1)) {
    if ((next & 0xC0) != 0x80) return {};
    code = (code << 6) | (next & 0x3F);
  }
  constexpr std::array<char32_t, 5> kSmallestOfSize = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code < 0xE000;
  if (code < kSmallestOfSize[size] || code > 0x10FFFF || surrogate) return {};
  return {code, size};
}

}  // namespace

std::string Count(uint64_t count, std::string_view noun) {
  return Cat(count, " ", noun, count == 1 ? "" : "s");
}

std::string ByteSize(uint64_t bytes) {
  if (bytes < 1024) return Cat(bytes, " B");
  constexpr std::array kUnits = {" KiB", " MiB", " GiB", " TiB", " PiB", " EiB"};
  size_t unit = 0;
  double size = static_cast<double>(bytes) / 1024;
  while (size >= 1023.95) {
    size /= 1024;
    ++unit;
  }
  const auto tenths = (static_cast<int>(size * 20) + 1) / 2;
  return Cat(tenths / 10, ".", tenths % 10, kUnits[unit]);
}

std::string Hex(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string hex;
  for (const char byte : bytes) {
    hex += kDigits[(byte >> 4) & 15];
    hex += kDigits[byte & 15];
  }
  return hex;
}

bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    const size_t size = FirstCharacter(text).size;
    if (size == 0) return false;
    text.remove_prefix(size);
  }
  return true;
}

std::string Printable(std::string_view text, size_t limit) {
  std::string printable;
  while (!text.empty()) {
    if (printable.size() >= limit) return printable + "...";
    const auto [code, size] = FirstCharacter(text);
    const bool control = code < 0x20 || (code >= 0x7F && code < 0xA0);
    printable += control ? Cat("\\x", Hex(text.substr(0, 1))) : text.substr(0, size);
    text.remove_prefix(control ? 1 : size);
  }
  return printable;
}

std::string Quote(std::string_view text) { return Cat("\"", Printable(text), "\""); }

}  // namespace resident

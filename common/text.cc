#include "common/text.h"

#include <algorithm>
#include <array>
#include <span>

namespace resident {
namespace {

struct Character {
  char32_t code = 0;
  size_t size = 0;  // Zero if the bytes are not valid UTF-8.
};

Character FirstCharacter(std::string_view text) {
  if (text.empty()) return {};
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

struct CodeRange {
  char32_t first;
  char32_t last;
};

// Characters that control a terminal, break a line, reorder text or are drawn as nothing. These are
// Unicode's categories Cc, Zl and Zp, its default-ignorable code points, and the rest of category
// Cf except for the signs that have a glyph.
constexpr auto kInvisible = std::to_array<CodeRange>({
    {0x0000, 0x001F},    // C0 controls
    {0x007F, 0x009F},    // Delete and C1 controls
    {0x00AD, 0x00AD},    // Soft hyphen
    {0x034F, 0x034F},    // Combining grapheme joiner
    {0x061C, 0x061C},    // Arabic letter mark
    {0x115F, 0x1160},    // Hangul fillers
    {0x17B4, 0x17B5},    // Khmer inherent vowels
    {0x180B, 0x180F},    // Mongolian variation selectors and vowel separator
    {0x200B, 0x200F},    // Zero-width space, joiners and directional marks
    {0x2028, 0x202E},    // Line and paragraph separators, embeddings and overrides
    {0x2060, 0x206F},    // Word joiner, invisible operators, isolates and deprecated controls
    {0x3164, 0x3164},    // Hangul filler
    {0xFE00, 0xFE0F},    // Variation selectors
    {0xFEFF, 0xFEFF},    // Byte order mark
    {0xFFA0, 0xFFA0},    // Halfwidth Hangul filler
    {0xFFF0, 0xFFFB},    // Reserved code points and interlinear annotation
    {0x13430, 0x1343F},  // Egyptian hieroglyph format controls
    {0x1BCA0, 0x1BCA3},  // Shorthand format controls
    {0x1D173, 0x1D17A},  // Musical format controls
    {0xE0000, 0xE0FFF},  // Tags and supplementary variation selectors
});

// Invisible characters that choose a glyph for the character before them.
constexpr auto kVariationSelectors = std::to_array<CodeRange>(
    {{0x180B, 0x180D}, {0x180F, 0x180F}, {0xFE00, 0xFE0F}, {0xE0100, 0xE01EF}});

// Invisible characters that control how the characters around them join.
constexpr auto kJoiners = std::to_array<CodeRange>(
    {{0x034F, 0x034F}, {0x180E, 0x180E}, {0x200C, 0x200D}, {0x13430, 0x1343F}});

// The flags of England, Scotland and Wales, which are the only standard emoji that contain tags.
constexpr auto kTaggedFlags = std::to_array<std::string_view>({
    "\U0001F3F4\U000E0067\U000E0062\U000E0065\U000E006E\U000E0067\U000E007F",
    "\U0001F3F4\U000E0067\U000E0062\U000E0073\U000E0063\U000E0074\U000E007F",
    "\U0001F3F4\U000E0067\U000E0062\U000E0077\U000E006C\U000E0073\U000E007F",
});

// The characters that turn a digit, "#" or "*" into a keycap emoji.
constexpr std::string_view kKeycap = "\uFE0F\u20E3";

bool InRanges(char32_t code, std::span<const CodeRange> ranges) {
  return std::ranges::any_of(
      ranges, [code](const CodeRange& range) { return range.first <= code && code <= range.last; });
}

// Returns the size of the visible character that `text` starts with, together with the invisible
// characters that belong to it. Returns zero if the first character must be escaped.
size_t VisibleSize(std::string_view text) {
  if (text[0] >= ' ' && text[0] <= '~') {
    const bool keycap =
        text.substr(1).starts_with(kKeycap) && std::string_view("0123456789#*").contains(text[0]);
    return keycap ? 1 + kKeycap.size() : 1;
  }
  for (const std::string_view flag : kTaggedFlags) {
    if (text.starts_with(flag)) return flag.size();
  }
  auto [code, size] = FirstCharacter(text);
  if (size == 0 || InRanges(code, kInvisible)) return 0;
  // A character outside ASCII may take one variation selector and then one joiner. A longer run
  // could carry hidden text.
  const Character selector = FirstCharacter(text.substr(size));
  if (InRanges(selector.code, kVariationSelectors)) size += selector.size;
  const Character joiner = FirstCharacter(text.substr(size));
  if (InRanges(joiner.code, kJoiners)) size += joiner.size;
  return size;
}

// Returns the JSON escape for `code`, which is a surrogate pair above U+FFFF.
std::string JsonEscape(char32_t code) {
  const auto escape = [](char32_t unit) {
    const std::array bytes = {static_cast<char>(unit >> 8), static_cast<char>(unit)};
    return Cat("\\u", Hex({bytes.data(), bytes.size()}));
  };
  if (code <= 0xFFFF) return escape(code);
  return escape(0xD800 + ((code - 0x10000) >> 10)) + escape(0xDC00 + (code & 0x3FF));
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
    const size_t size = VisibleSize(text);
    const std::string next =
        size ? std::string(text.substr(0, size)) : "\\x" + Hex(text.substr(0, 1));
    // The result exceeds the limit by less than one escape, not counting the dots.
    if (printable.size() + std::max<size_t>(next.size(), 4) - 4 >= limit) return printable + "...";
    printable += next;
    text.remove_prefix(std::max<size_t>(size, 1));
  }
  return printable;
}

std::string Quote(std::string_view text) { return Cat("\"", Printable(text), "\""); }

std::string PrintableJson(std::string_view json) {
  std::string printable;
  while (!json.empty()) {
    // In valid JSON, an unescaped C0 control is white space between tokens.
    size_t size = static_cast<uint8_t>(json[0]) < ' ' ? 1 : VisibleSize(json);
    if (size > 0) {
      printable += json.substr(0, size);
    } else {
      const Character invisible = FirstCharacter(json);
      printable += JsonEscape(invisible.code);
      size = std::max<size_t>(invisible.size, 1);
    }
    json.remove_prefix(size);
  }
  return printable;
}

}  // namespace resident

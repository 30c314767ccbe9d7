#include "server/formats/npy_header.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "server/formats/header.h"

namespace resident::server {
namespace {

// Reads the few Python literals that a header is made of. A method that fails may have moved on.
class LiteralReader {
 public:
  explicit LiteralReader(std::string_view text) : text_(text) {}

  std::string_view Rest() {
    text_.remove_prefix(std::min(text_.find_first_not_of(" \t\r\n"), text_.size()));
    return text_;
  }

  bool Take(std::string_view token) {
    if (!Rest().starts_with(token)) return false;
    text_.remove_prefix(token.size());
    return true;
  }

  // With its escapes as they are.
  std::optional<std::string_view> String() {
    Take("u");  // Python 2.
    const char quote = Take("'") ? '\'' : Take("\"") ? '"' : '\0';
    for (size_t end = 0; quote && end < text_.size(); end += text_[end] == '\\' ? 2 : 1) {
      if (text_[end] == quote) return std::exchange(text_, text_.substr(end + 1)).substr(0, end);
    }
    return std::nullopt;
  }

  std::optional<bool> Boolean() {
    if (Take("True")) return true;
    if (Take("False")) return false;
    return std::nullopt;
  }

  std::optional<std::vector<int64_t>> Tuple() {
    if (!Take("(")) return std::nullopt;
    std::vector<int64_t> values;
    while (!Take(")")) {
      const auto [next, error] = std::from_chars(text_.begin(), text_.end(), values.emplace_back());
      if (error != std::errc()) return std::nullopt;
      text_ = {next, text_.end()};
      Take("L");  // Python 2.
      Take(",");
    }
    return values;
  }

 private:
  std::string_view text_;
};

// Of a type such as "<f4", "|S10" or "<M8[ns]".
std::optional<int64_t> SizeOfCode(std::string_view type, NpyHeader& header) {
  type.remove_prefix(std::min(type.find_first_not_of("<>|="), type.size()));
  if (type.starts_with('O')) {
    header.has_objects = true;
    return sizeof(void*);
  }
  if (type == "?") return 1;
  uint32_t size = 0;
  if (type.empty() || std::from_chars(type.begin() + 1, type.end(), size).ec != std::errc())
    return std::nullopt;
  return int64_t{size} * (type.starts_with('U') ? 4 : 1);
}

// Reads a type, which is a code or a list of (name, type) and (name, type, shape). Returns its
// size.
std::optional<int64_t> ReadType(LiteralReader& reader, NpyHeader& header, int depth) {
  if (!reader.Take("[")) {
    return reader.String().and_then(
        [&](std::string_view code) { return SizeOfCode(code, header); });
  }
  int64_t total = 0;
  while (!reader.Take("]")) {
    if (depth == kMaxNesting || !reader.Take("(")) return std::nullopt;
    const bool titled = reader.Take("(");
    if (!reader.String() ||
        (titled && !(reader.Take(",") && reader.String() && reader.Take(")"))) ||
        !reader.Take(",")) {
      return std::nullopt;
    }
    std::optional<int64_t> size = ReadType(reader, header, depth + 1);
    reader.Take(",");
    const auto shape = reader.Rest().starts_with('(') ? reader.Tuple() : std::vector<int64_t>();
    if (!size || !shape || !reader.Take(")")) return std::nullopt;
    for (const int64_t length : *shape) {
      if (length < 0 || __builtin_mul_overflow(*size, length, &*size)) return std::nullopt;
    }
    if (__builtin_add_overflow(total, *size, &total)) return std::nullopt;
    reader.Take(",");
  }
  return total;
}

}  // namespace

std::optional<NpyHeader> NpyHeader::Parse(std::string_view text) {
  NpyHeader header;
  std::optional<int64_t> item_size;
  std::optional<bool> fortran_order;
  std::optional<std::vector<int64_t>> shape;
  LiteralReader reader(text);
  if (!reader.Take("{")) return std::nullopt;
  while (!reader.Take("}")) {
    const std::optional<std::string_view> key = reader.String();
    if (!reader.Take(":")) return std::nullopt;
    if (key == "descr") {
      const std::string_view from = reader.Rest();
      item_size = ReadType(reader, header, 0);
      header.type =
          LiteralReader(from).String().value_or(from.substr(0, from.size() - reader.Rest().size()));
    } else if (key == "fortran_order") {
      fortran_order = reader.Boolean();
    } else if (key == "shape") {
      shape = reader.Tuple();
    } else {
      return std::nullopt;
    }
    reader.Take(",");
  }
  if (!item_size || !fortran_order || !shape) return std::nullopt;
  header.item_size = *item_size;
  header.fortran_order = *fortran_order;
  header.shape = *std::move(shape);
  return header;
}

}  // namespace resident::server

#include "server/formats/npy.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>
#include <vector>

#include "server/formats/dtype.h"
#include "server/formats/file_sniffing.h"
#include "server/formats/header.h"
#include "server/formats/raw.h"
#include "server/formats/zip_archive.h"

namespace resident::server {
namespace {

// The Python dictionary at the start of an npy file.
struct NpyHeader {
  std::string type;  // A code such as "<f4", or the field list of a structured array.
  int64_t item_size = 0;
  bool has_objects = false;
  bool fortran_order = false;
  std::vector<int64_t> shape;
};

// Reads the Python literals that a header is made of. A method that fails may have consumed input.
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

  // Does not decode the string's escapes.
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

// Returns the item size of a type code such as "<f4", "|S10" or "<M8[ns]".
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

// Reads a type code, or a list of (name, type) and (name, type, shape). Returns the item size.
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

// Returns nothing if the text is not a valid header.
std::optional<NpyHeader> ParseNpyHeader(std::string_view text) {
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

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr uint64_t kMaxNpyHeaderSize = 1 << 20;

// Returns null if the type has no tensor dtype.
const Dtype* DtypeOf(const NpyHeader& header) {
  const char kind =
      header.type[std::min(header.type.find_first_not_of("<>|="), header.type.size())];
  if (kind == 'b' || kind == '?') return header.item_size == 1 ? Dtype::Named("BOOL") : nullptr;
  if (!std::string_view("uifc").contains(kind)) return nullptr;
  return Dtype::FromNameOrAlias(Cat(std::string(1, kind), 8 * header.item_size));
}

// An axis past `rank` holds the bytes of one item, and varies fastest.
std::vector<int64_t> ColumnMajorStrides(const std::vector<int64_t>& shape, size_t rank) {
  std::vector<int64_t> strides(shape.size(), 1);
  int64_t stride = rank < shape.size() ? std::max<int64_t>(shape.back(), 1) : 1;
  for (size_t axis = 0; axis < rank; ++axis) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

// Sets `end` to the offset at which the data begins.
Result<NpyHeader> ReadNpyHeader(const File& file, HeaderBudget& budget, uint64_t& end) {
  // The preamble is the magic, two bytes of version, and the dictionary's length in two or four
  // bytes. No byte is read twice, because a compressed member can only be read forwards.
  ASSIGN_OR_RETURN(const std::string preamble, file.ReadString(0, 8));
  if (!kNpyMagic.starts_with(preamble.substr(0, kNpyMagic.size()))) return NotOfFormat(file, "npy");
  if (file.size() < 12) return Truncated(file, 12);
  const int version = static_cast<uint8_t>(preamble[6]);
  if (version < 1 || version > 3) {
    return Fail(kSourceUnsupported, Quote(file.path()), " is npy of version ", version,
                ". Versions 1 to 3 can be read.");
  }
  const size_t length_size = version == 1 ? 2 : 4;
  uint32_t length = 0;
  RETURN_IF_ERROR(file.Read(8, std::as_writable_bytes(std::span(&length, 1)).first(length_size)));
  if (length > kMaxNpyHeaderSize) return LimitExceeded(file, kMaxNpyHeaderSize, "bytes of header");
  end = 8 + length_size + length;
  if (end > file.size()) return Truncated(file, end);
  RETURN_IF_ERROR(budget.AddBytes(end));

  ASSIGN_OR_RETURN(const std::string text, file.ReadString(8 + length_size, length));
  std::optional<NpyHeader> header = ParseNpyHeader(text);
  if (!header) return Damaged(file, "its npy header is ", Quote(text));
  return *std::move(header);
}

}  // namespace

bool LooksLikeNpy(std::string_view start) { return start.starts_with(kNpyMagic); }

Result<ParsedFile> ParseNpy(const FilePtr& file, HeaderBudget& budget, const std::string& name) {
  Tensor tensor{.name = name};
  ASSIGN_OR_RETURN(const NpyHeader header, ReadNpyHeader(*file, budget, tensor.offset));
  if (header.has_objects) {
    return Fail(kSourceUnsupported, Quote(file->path()),
                " holds pickled objects, which the server ",
                "never reads. Save an array of numbers.");
  }
  ParsedFile parsed{file};
  tensor.shape = header.shape;
  if (const Dtype* dtype = DtypeOf(header)) {
    tensor.dtype = dtype->name;
    parsed.big_endian = header.type.starts_with('>');
  } else {
    tensor.dtype = "U8";
    tensor.shape.push_back(header.item_size);
    const auto& [key, value] =
        *parsed.metadata.emplace(name + ".dtype", Printable(header.type, SIZE_MAX)).first;
    const uint64_t text_size = key.size() + value.size();
    if (text_size > tensor.offset) RETURN_IF_ERROR(budget.AddBytes(text_size - tensor.offset));
  }
  ASSIGN_OR_RETURN(tensor.size, SizeOf(tensor, Quote(file->path())));
  if (header.fortran_order) tensor.strides = ColumnMajorStrides(tensor.shape, header.shape.size());
  if (tensor.offset + tensor.size > file->size())
    return Truncated(*file, tensor.offset + tensor.size);
  parsed.tensors.push_back(std::move(tensor));
  return parsed;
}

bool LooksLikeNpz(std::string_view start) { return FirstZipMember(start).ends_with(".npy"); }

Result<ParsedFiles> ParseNpz(const FilePtr& file, HeaderBudget& budget) {
  ASSIGN_OR_RETURN(const std::string start, file->ReadString(0, 2));
  if (start != "PK") return NotOfFormat(*file, "npz");
  ParsedFiles files = Alone({file});
  RETURN_IF_ERROR(
      VisitZipMembers(file, budget, [&](const std::string& name, FilePtr member) -> Status {
        if (name.starts_with("__MACOSX/")) return {};  // The macOS Finder adds these members.
        ASSIGN_OR_RETURN(files.emplace_back(),
                         name.ends_with(".npy")
                             ? ParseNpy(member, budget, name.substr(0, name.size() - 4))
                             : ParseRaw(std::move(member), {}, name));
        return {};
      }));
  return files;
}

}  // namespace resident::server

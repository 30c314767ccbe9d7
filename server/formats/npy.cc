#include "server/formats/npy.h"

#include <algorithm>

#include "server/formats/dtype.h"
#include "server/formats/file_sniffing.h"
#include "server/formats/npy_header.h"

namespace resident::server {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr uint64_t kMaxNpyHeaderSize = 1 << 20;

// Null if no tensor has the type.
const Dtype* DtypeOf(const NpyHeader& header) {
  const char kind =
      header.type[std::min(header.type.find_first_not_of("<>|="), header.type.size())];
  if (kind == 'b' || kind == '?') return header.item_size == 1 ? Dtype::Named("BOOL") : nullptr;
  if (!std::string_view("uifc").contains(kind)) return nullptr;
  return Dtype::AsTyped(Cat(std::string(1, kind), 8 * header.item_size));
}

// The axes from `rank` on are those of an item, and come first in memory.
std::vector<int64_t> ColumnMajorStrides(const std::vector<int64_t>& shape, size_t rank) {
  std::vector<int64_t> strides(shape.size(), 1);
  int64_t stride = rank < shape.size() ? std::max<int64_t>(shape.back(), 1) : 1;
  for (size_t axis = 0; axis < rank; ++axis) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

// Also gives where the data begins.
Result<NpyHeader> ReadNpyHeader(const File& file, uint64_t& end) {
  // The magic, two bytes of version, and the dictionary's length in two bytes or four. No byte is
  // read twice, since a compressed member can only go forwards.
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
  if (length > kMaxNpyHeaderSize) return PastLimit(file, kMaxNpyHeaderSize, "bytes of header");
  end = 8 + length_size + length;
  if (end > file.size()) return Truncated(file, end);

  ASSIGN_OR_RETURN(const std::string text, file.ReadString(8 + length_size, length));
  std::optional<NpyHeader> header = NpyHeader::Parse(text);
  if (!header) return Damaged(file, "its npy header is ", Quote(text));
  return *std::move(header);
}

}  // namespace

bool LooksLikeNpy(std::string_view start) { return start.starts_with(kNpyMagic); }

Result<ParsedFile> ParseNpy(const FilePtr& file, const std::string& name) {
  Tensor tensor{.name = name};
  ASSIGN_OR_RETURN(const NpyHeader header, ReadNpyHeader(*file, tensor.offset));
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
    parsed.metadata[name + ".dtype"] = Printable(header.type, SIZE_MAX);
  }
  ASSIGN_OR_RETURN(tensor.size, SizeOf(tensor, Quote(file->path())));
  if (header.fortran_order) tensor.strides = ColumnMajorStrides(tensor.shape, header.shape.size());
  if (tensor.offset + tensor.size > file->size())
    return Truncated(*file, tensor.offset + tensor.size);
  parsed.tensors.push_back(std::move(tensor));
  return parsed;
}

}  // namespace resident::server

#include "server/formats/gguf.h"

#include <tuple>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/formats/dtype.h"
#include "server/formats/file_sniffing.h"
#include "server/formats/gguf_values.h"

namespace resident::server {
namespace {

constexpr std::string_view kGgufMagic = "GGUF";

// Indexed by ggml's type number. The gaps are the types that ggml has withdrawn.
constexpr auto kGgmlTypes = std::to_array<std::string_view>(
    {"F32",     "F16",   "Q4_0",   "Q4_1",  "",      "",       "Q5_0", "Q5_1",    "Q8_0",
     "Q8_1",    "Q2_K",  "Q3_K",   "Q4_K",  "Q5_K",  "Q6_K",   "Q8_K", "IQ2_XXS", "IQ2_XS",
     "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS", "I8",   "I16",     "I32",
     "I64",     "F64",   "IQ1_M",  "BF16",  "",      "",       "",     "TQ1_0",   "TQ2_0",
     "",        "",      "",       "MXFP4", "NVFP4", "Q1_0",   "Q2_0"});

// Returns zero if the key's value is not a number.
uint64_t MetadataNumber(const ParsedFile& parsed, const std::string& key, uint64_t if_missing) {
  const auto entry = parsed.metadata.find(key);
  if (entry == parsed.metadata.end()) return if_missing;
  uint64_t number = 0;
  return absl::SimpleAtoi(entry->second, &number) ? number : 0;
}

Status ReadVersion(GgufReader& reader, const File& file) {
  ASSIGN_OR_RETURN(const std::string magic, file.ReadString(0, kGgufMagic.size()));
  if (!kGgufMagic.starts_with(magic)) return NotOfFormat(file, "GGUF");
  reader.Number<uint32_t>();
  auto version = reader.Number<uint32_t>();
  RETURN_IF_ERROR(reader.status());
  reader.big_endian = version % 0x10000 == 0;  // Only the version shows the byte order.
  if (reader.big_endian) version = std::byteswap(version);
  if (version == 2 || version == 3) return {};
  return Fail(kSourceUnsupported, Quote(file.path()), " is GGUF of version ", version,
              ". Versions 2 and 3 can be read.");
}

// Early writers repeat keys. A repeated key is accepted if its value is the same.
Status ReadEntry(GgufReader& reader, ParsedFile& parsed) {
  const std::string key = reader.String();
  std::string value = reader.Value();
  RETURN_IF_ERROR(reader.status());
  if (key.size() > kMaxNameSize) return LimitExceeded(*parsed.file, kMaxNameSize, "bytes in a key");
  if (!IsUtf8(key)) return Damaged(*parsed.file, "its key ", Quote(key), " is not UTF-8");
  const auto [entry, is_new] = parsed.metadata.try_emplace(key, std::move(value));
  if (is_new || entry->second == value) return {};  // NOLINT(bugprone-use-after-move): not moved.
  return Damaged(*parsed.file, "it has a duplicate key with two values, ", Quote(key));
}

Result<Tensor> ReadTensor(GgufReader& reader, const File& file) {
  Tensor tensor{.name = reader.String()};
  const auto rank = reader.Number<uint32_t>();
  if (rank > kMaxRank) return LimitExceeded(file, kMaxRank, "dimensions in a tensor");
  tensor.shape.resize(rank);
  for (size_t axis = rank; axis-- > 0;) tensor.shape[axis] = reader.Number<int64_t>();
  const auto type = reader.Number<uint32_t>();
  tensor.offset = reader.Number<uint64_t>();
  RETURN_IF_ERROR(reader.status());

  const Dtype* dtype = type < kGgmlTypes.size() ? Dtype::Named(kGgmlTypes[type]) : nullptr;
  if (!dtype || (reader.big_endian && dtype->block > 1)) {
    return Fail(kSourceUnsupported, "tensor ", Quote(tensor.name), " in ", Quote(file.path()),
                " has ",
                dtype ? Cat("big-endian blocks of ", dtype->name) : Cat("ggml's type ", type),
                ", which cannot be read. Convert the file with llama.cpp.");
  }
  tensor.dtype = dtype->name;
  ASSIGN_OR_RETURN(tensor.size, SizeOf(tensor, Quote(file.path())));
  return tensor;
}

// Sorts the tensors and makes their offsets relative to the file. The last needs no padding.
Status ResolveGgufOffsets(uint64_t header_size, ParsedFile& parsed) {
  const File& file = *parsed.file;
  const uint64_t alignment = MetadataNumber(parsed, "general.alignment", 32);
  if (!std::has_single_bit(alignment) || alignment > UINT32_MAX) {
    return Damaged(file, "its alignment is not a power of two");
  }
  std::ranges::stable_sort(parsed.tensors, {}, [](const Tensor& tensor) {
    return std::tie(tensor.offset, tensor.size);
  });
  uint64_t end = 0;
  for (Tensor& tensor : parsed.tensors) {
    if (tensor.offset > INT64_MAX)
      return Damaged(file, "tensor ", Quote(tensor.name), " has an impossible offset");
    tensor.offset += RoundUp(header_size, alignment);
    if (tensor.size == 0) continue;
    if (tensor.offset < end)
      return Damaged(file, "tensor ", Quote(tensor.name), " overlaps another");
    end = tensor.offset + tensor.size;
  }
  return end > file.size() ? Truncated(file, end) : Status();
}

Result<ParsedFile> ParsePart(FilePtr part, HeaderBudget& budget) {
  ParsedFile parsed{std::move(part)};
  const File& file = *parsed.file;
  GgufReader reader(file, budget);
  RETURN_IF_ERROR(ReadVersion(reader, file));
  parsed.big_endian = reader.big_endian;
  const auto tensors = reader.Number<uint64_t>();
  const auto entries = reader.Number<uint64_t>();
  RETURN_IF_ERROR(reader.status());
  RETURN_IF_ERROR(budget.AddTensors(tensors));
  RETURN_IF_ERROR(budget.AddKeys(entries));
  for (uint64_t index = 0; index < entries; ++index) RETURN_IF_ERROR(ReadEntry(reader, parsed));
  while (parsed.tensors.size() < tensors) {
    ASSIGN_OR_RETURN(Tensor tensor, ReadTensor(reader, file));
    parsed.tensors.push_back(std::move(tensor));
  }
  RETURN_IF_ERROR(ResolveGgufOffsets(reader.offset(), parsed));
  return parsed;
}

// Replaces the part number in `name`. Returns nothing if `name` has none.
std::optional<std::string> WithPartNumber(std::string name, uint64_t number) {
  const size_t of = name.rfind("-of-");
  if (of == std::string::npos || of < 6 || name.find_last_not_of("0123456789", of - 1) != of - 6)
    return std::nullopt;
  return name.replace(of - 5, 5, absl::StrCat(absl::Dec(number, absl::kZeroPad5)));
}

Result<std::vector<std::string>> PartNames(const File& given, const Place& place, uint64_t count) {
  if (count > kMaxParts) return LimitExceeded(given, kMaxParts, "parts");
  std::vector<std::string> names;
  for (uint64_t number = 1; number <= count; ++number) {
    std::optional<std::string> name = WithPartNumber(place.name, number);
    if (!name) {
      return Fail(kSourceNotFound, Quote(given.path()), " is one of ", count,
                  " parts, and the others ",
                  "cannot be found from its name. Call them NAME-00001-of-",
                  absl::StrCat(absl::Dec(count, absl::kZeroPad5)), ".gguf and so on.");
    }
    names.push_back(*std::move(name));
  }
  return names;
}

}  // namespace

bool LooksLikeGguf(std::string_view start) { return start.starts_with(kGgufMagic); }

std::string FirstGgufPart(const std::string& name) {
  return WithPartNumber(name, 1).value_or(name);
}

Result<ParsedFiles> ParseGguf(FilePtr file, const Place& place, HeaderBudget& budget) {
  ASSIGN_OR_RETURN(ParsedFile given, ParsePart(std::move(file), budget));
  const uint64_t count = MetadataNumber(given, "split.count", 1);
  if (count <= 1) return Alone(std::move(given));

  ASSIGN_OR_RETURN(const auto names, PartNames(*given.file, place, count));
  const uint64_t expected = MetadataNumber(given, "split.tensors.count", 0);
  const std::string context = Cat(Quote(given.file->path()), " is split into ", count,
                                  " parts, and one is missing or cannot be read: ");
  ParsedFiles parts;
  uint64_t found = 0;
  RETURN_IF_ERROR(place.folder->OpenEach(names, context, [&](const FilePtr& next) -> Status {
    ParsedFile part;
    if (given.file && given.file->path() == next->path()) {
      std::swap(part, given);  // It is not parsed twice, since it may hold a whole vocabulary.
    } else {
      RETURN_IF_ERROR(CheckLooksLikeData(*next));
      ASSIGN_OR_RETURN(part, ParsePart(next, budget));
    }
    found += part.tensors.size();
    if (MetadataNumber(part, "split.no", count) != parts.size() ||
        MetadataNumber(part, "split.count", 1) != count || found > expected ||
        (parts.size() + 1 == count && found < expected)) {
      return Damaged(*next, "it is not part ", parts.size() + 1, " of ", count, " of a model with ",
                     expected, " tensors");
    }
    parts.push_back(std::move(part));
    return {};
  }));
  return parts;
}

}  // namespace resident::server

#include "server/formats/format.h"

#include <unordered_set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "server/formats/checkpoint.h"
#include "server/formats/file_sniffing.h"
#include "server/formats/gguf.h"
#include "server/formats/npy.h"
#include "server/formats/safetensors.h"
#include "server/formats/vectors.h"

namespace resident::server {
namespace {

Result<Format> DetectFormat(const File& file, const std::string& name) {
  if (const Format named_format = FormatFromName(name); named_format != Format::kUnspecified)
    return named_format;
  ASSIGN_OR_RETURN(const std::string start, file.ReadString(0, 512));
  if (LooksLikeNpy(start)) return Format::kNpy;
  if (LooksLikeNpz(start)) return Format::kNpz;
  if (LooksLikeGguf(start)) return Format::kGguf;
  if (LooksLikeSafetensors(start)) return Format::kSafetensors;

  // A caller who names a pickle or a compressed file expects tensors, so raw bytes would mislead.
  const std::string lower = absl::AsciiStrToLower(name);
  ASSIGN_OR_RETURN(const bool pickled, lower.ends_with(".bin") ? MayBePickle(file, start) : false);
  if (pickled || IsPickleName(lower)) return PickleRefused(file.path());
  const Format inner = FormatFromName(name.substr(0, name.rfind('.')));
  if (inner == Format::kUnspecified) return Format::kRaw;
  return Fail(kSourceUnsupported, Quote(file.path()), " seems to be ", Name(inner),
              " that is compressed or partly downloaded. Unpack or finish it, or give its format.");
}

Result<ParsedFiles> ParseAs(Format format, FilePtr file, const Place& place, const RawArray& array,
                            HeaderBudget& budget) {
  switch (format) {
    case Format::kSafetensors:
      if (absl::EndsWithIgnoreCase(place.name, ".json"))
        return ParseShards(file, *place.folder, budget);
      return ParseSafetensors(std::move(file), budget).transform(Alone);
      // clang-format off
    case Format::kGguf: return ParseGguf(std::move(file), place, budget);
    case Format::kNpy: return ParseNpy(file, budget).transform(Alone);
    case Format::kNpz: return ParseNpz(file, budget);
    case Format::kFbin: return ParseBin(std::move(file), "F32").transform(Alone);
    case Format::kF16bin: return ParseBin(std::move(file), "F16").transform(Alone);
    case Format::kIbin: return ParseBin(std::move(file), "I32").transform(Alone);
    case Format::kU8bin: return ParseBin(std::move(file), "U8").transform(Alone);
    case Format::kI8bin: return ParseBin(std::move(file), "I8").transform(Alone);
    case Format::kFvecs: return ParseVecs(file, "F32");
    case Format::kIvecs: return ParseVecs(file, "I32");
    case Format::kBvecs: return ParseVecs(file, "U8");
    // clang-format on
    case Format::kRaw:
    case Format::kUnspecified:
      break;
  }
  return ParseRaw(std::move(file), array).transform(Alone);
}

// Checks that tensor names are unique across the files, and that their total size is within bounds.
Status CheckAllTensors(const ParsedFiles& files) {
  std::unordered_set<std::string_view> names(files.front().tensors.size());
  uint64_t size = 0;
  for (const ParsedFile& parsed : files) {
    for (const Tensor& tensor : parsed.tensors) {
      if (!names.insert(tensor.name).second) {
        return Damaged(*parsed.file, "it has a second tensor called ", Quote(tensor.name));
      }
      size += tensor.size;
      if (size > Layout::kMaxSize)
        return LimitExceeded(*parsed.file, Layout::kMaxSize, "bytes of tensors");
    }
  }
  return {};
}

}  // namespace

Result<ParsedPlace> ParsePlace(Place place, Format format, const RawArray& array) {
  const bool explicitly_raw = format == Format::kRaw;
  if (array != RawArray()) {
    if (format != Format::kUnspecified && format != Format::kRaw) {
      return Fail(kInvalidArgument, "a dtype, shape or offset is for raw bytes, not for ",
                  Name(format), ".");
    }
    format = Format::kRaw;
  }
  if (place.name.empty()) {
    if (format == Format::kRaw) {
      return Fail(kSourceUnsupported, Quote(place.folder->path()),
                  " is a directory. Name a file in it.");
    }
    ASSIGN_OR_RETURN(place.name, FindCheckpoint(*place.folder, format));
  }
  ASSIGN_OR_RETURN(FilePtr file, place.folder->Open(place.name));
  // Only an explicit request for the raw format accepts arbitrary bytes.
  if (!explicitly_raw || file->size() == 0) RETURN_IF_ERROR(CheckLooksLikeData(*file));
  if (format == Format::kUnspecified) {
    ASSIGN_OR_RETURN(format, DetectFormat(*file, place.name));
  }
  HeaderBudget budget(file);
  RETURN_IF_ERROR(budget.AddBytes(place.listing_size));
  ASSIGN_OR_RETURN(ParsedFiles files, ParseAs(format, std::move(file), place, array, budget));
  RETURN_IF_ERROR(CheckAllTensors(files));
  return ParsedPlace{format, std::move(files)};
}

}  // namespace resident::server

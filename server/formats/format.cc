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

// An index's weight_map follows its metadata, which is short.
constexpr uint64_t kSniffedSize = 4096;

// The suffixes that programs give to a file while they download it.
constexpr auto kUnfinishedSuffixes = std::to_array<std::string_view>(
    {".part", ".partial", ".crdownload", ".download", ".incomplete", ".filepart", ".tmp"});

Format FormatFromContents(std::string_view start) {
  if (LooksLikeNpy(start)) return Format::kNpy;
  if (LooksLikeNpz(start)) return Format::kNpz;
  if (LooksLikeGguf(start)) return Format::kGguf;
  if (LooksLikeSafetensors(start) || LooksLikeShardIndex(start)) return Format::kSafetensors;
  return Format::kUnspecified;
}

// A caller who names a pickle expects tensors, so raw bytes would mislead.
Status CheckNotPickle(const File& file, const std::string& name, std::string_view start) {
  const std::string lower = absl::AsciiStrToLower(name);
  ASSIGN_OR_RETURN(const bool pickled, lower.ends_with(".bin") ? MayBePickle(file, start) : false);
  return pickled || IsPickleName(lower) ? PickleRefused(file.path()) : Status();
}

Result<ParsedFiles> ParseSafetensorsOrIndex(FilePtr file, const Place& place,
                                            HeaderBudget& budget) {
  ASSIGN_OR_RETURN(const std::string start, file->ReadString(0, kSniffedSize));
  if (LooksLikeShardIndex(start) ||
      (absl::EndsWithIgnoreCase(place.name, ".json") && !LooksLikeSafetensors(start))) {
    return ParseShards(file, *place.folder, budget);
  }
  return ParseSafetensors(std::move(file), budget).transform(Alone);
}

Result<ParsedFiles> ParseAs(Format format, FilePtr file, const Place& place, const RawArray& array,
                            HeaderBudget& budget) {
  switch (format) {
      // clang-format off
    case Format::kSafetensors: return ParseSafetensorsOrIndex(std::move(file), place, budget);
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

Result<ParsedPlace> ParseAndCheck(Format format, const FilePtr& file, const Place& place,
                                  const RawArray& array = {}) {
  HeaderBudget budget(file);
  RETURN_IF_ERROR(budget.AddBytes(place.listing_size));
  ASSIGN_OR_RETURN(ParsedFiles files, ParseAs(format, file, place, array, budget));
  RETURN_IF_ERROR(CheckAllTensors(files));
  return ParsedPlace{format, std::move(files)};
}

// Parses a file whose name has a suffix after its format's, as in base.fbin.crop_nb_1000000. An
// unfinished download of vectors may end with a whole row, so only its name can tell.
Result<ParsedPlace> ParseWithSuffix(Format format, const FilePtr& file, const Place& place) {
  const std::string suffix = absl::AsciiStrToLower(place.name.substr(place.name.rfind('.')));
  if (!std::ranges::contains(kUnfinishedSuffixes, suffix)) {
    Result<ParsedPlace> parsed = ParseAndCheck(format, file, place);
    if (parsed || !parsed.error().Is(kSourceMalformed)) return parsed;
  }
  return Fail(kSourceUnsupported, Quote(file->path()), " seems to be ", Name(format),
              " that is compressed or partly downloaded. Unpack or finish it, or give its format.");
}

// The extension decides, unless the file is not in that format and is whole in another.
Result<ParsedPlace> DetectAndParse(const FilePtr& file, const Place& place) {
  ASSIGN_OR_RETURN(const std::string start, file->ReadString(0, kSniffedSize));
  const Format sniffed = FormatFromContents(start);
  if (const Format named = FormatFromName(place.name); named != Format::kUnspecified) {
    Result<ParsedPlace> parsed = ParseAndCheck(named, file, place);
    if (parsed || sniffed == named || sniffed == Format::kUnspecified) return parsed;
  }
  if (sniffed != Format::kUnspecified) return ParseAndCheck(sniffed, file, place);

  RETURN_IF_ERROR(CheckNotPickle(*file, place.name, start));
  const Format inner = FormatFromName(place.name.substr(0, place.name.rfind('.')));
  if (inner != Format::kUnspecified) return ParseWithSuffix(inner, file, place);
  return ParseAndCheck(Format::kRaw, file, place);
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
    ASSIGN_OR_RETURN(place.name, FindCheckpoint(*place.folder, format,
                                                /*may_lack_files=*/place.locate_online != nullptr));
    // A later load searches the directory for the format that this one finds.
    if (format == Format::kUnspecified) format = FormatFromName(place.name);
  }
  ASSIGN_OR_RETURN(FilePtr file, place.folder->Open(place.name));
  // Only an explicit request for the raw format accepts arbitrary bytes.
  if (!explicitly_raw || file->size() == 0) RETURN_IF_ERROR(CheckLooksLikeData(*file));
  if (format == Format::kUnspecified) return DetectAndParse(file, place);
  return ParseAndCheck(format, file, place, array);
}

}  // namespace resident::server

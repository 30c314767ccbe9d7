#include "server/formats/checkpoint.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "server/formats/file_sniffing.h"
#include "server/formats/gguf.h"
#include "server/formats/safetensors.h"

namespace resident::server {
namespace {

// The names that transformers, diffusers and peft load, in their order. They win over variants.
constexpr auto kUsualNames = std::to_array<std::string_view>(
    {"model.safetensors", "model.safetensors.index.json",
     "diffusion_pytorch_model.safetensors.index.json", "diffusion_pytorch_model.safetensors",
     "adapter_model.safetensors"});

// Among the files whose names imply a format, the one with the lowest rank is the model.
size_t RankOf(const std::string& name) {
  const std::string lower = absl::AsciiStrToLower(name);
  const size_t usual = std::ranges::find(kUsualNames, lower) - kUsualNames.begin();
  if (usual < kUsualNames.size()) return usual;
  const Format format = FormatFromName(name);
  const std::array tests = {lower.ends_with(".json"), format == Format::kSafetensors,
                            format == Format::kGguf && !lower.contains("mmproj")};
  return usual + (std::ranges::find(tests, true) - tests.begin());
}

Failure NoCheckpoint(const Folder& folder, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const std::string lower = absl::AsciiStrToLower(name);
    if (IsPickleName(lower) || lower.ends_with("model.bin")) {
      return PickleRefused(folder.path().ends_with('/') ? folder.path() + name
                                                        : Cat(folder.path(), "/", name));
    }
  }
  return Fail(
      kSourceNotFound, "the directory ", Quote(folder.path()), " has no model.safetensors, ",
      "and no other checkpoint that can be found. Name the file or subdirectory that you mean.");
}

}  // namespace

Format FormatFromName(std::string_view name) {
  if (absl::EndsWithIgnoreCase(name, ".json") &&
      absl::StrContainsIgnoreCase(name, ".safetensors.index.")) {
    return Format::kSafetensors;
  }
  for (const Format format : std::span(kFormats).subspan(std::to_underlying(Format::kNpy))) {
    if (absl::EndsWithIgnoreCase(name, Cat(".", Name(format)))) return format;
  }
  return Format::kUnspecified;
}

Result<std::string> FindCheckpoint(const Folder& folder, Format format) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, folder.List(kUsualNames));
  std::map<size_t, std::map<std::string, std::string>> ranked;  // A split file's parts count once.
  for (const std::string& name : names) {
    const Format named_format = FormatFromName(name);
    // Hidden files are skipped, because macOS adds a "._" file for each file that it copies.
    if (name.starts_with('.') || named_format == Format::kUnspecified) continue;
    if (format != Format::kUnspecified && format != named_format) continue;
    ranked[RankOf(name)][named_format == Format::kGguf ? FirstGgufPart(name) : name] = name;
  }
  if (ranked.empty()) return NoCheckpoint(folder, names);

  const auto& best = ranked.begin()->second;
  const std::string& first = best.begin()->second;
  if (absl::EndsWithIgnoreCase(first, ".safetensors") && first.contains("-of-0")) {
    return Fail(kSourceNotFound, Quote(folder.path()), " has shards but no *", kShardIndexSuffix,
                ". Download that too, or wait until the checkpoint is completely saved.");
  }
  if (best.size() == 1) return first;
  return Fail(kInvalidArgument, Quote(folder.path()), " has several checkpoints, such as ",
              Quote(first), " and ", Quote(std::next(best.begin())->second),
              ". Name the one that you mean.");
}

}  // namespace resident::server

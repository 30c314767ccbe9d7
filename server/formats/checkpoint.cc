#include "server/formats/checkpoint.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "server/formats/file_sniffing.h"
#include "server/formats/gguf.h"
#include "server/formats/model_config.h"
#include "server/formats/safetensors.h"

namespace resident::server {
namespace {

// The names that transformers, diffusers and peft load, in their order. They win over variants.
constexpr auto kUsualNames = std::to_array<std::string_view>(
    {"model.safetensors", "model.safetensors.index.json",
     "diffusion_pytorch_model.safetensors.index.json", "diffusion_pytorch_model.safetensors",
     "adapter_model.safetensors"});

// The names that those frameworks load in formats that the server does not read.
constexpr auto kUnreadableNames = std::to_array<std::string_view>(
    {"pytorch_model.bin", "pytorch_model.bin.index.json", "diffusion_pytorch_model.bin",
     "diffusion_pytorch_model.bin.index.json", "tf_model.h5", "tf_model.h5.index.json",
     "flax_model.msgpack", "flax_model.msgpack.index.json", "adapter_model.bin"});

// Among the files whose names imply a format, the one with the lowest rank is the model.
enum Rank : size_t {
  kAdapter = kUsualNames.size() - 1,
  kVariant,  // A usual name with a variant in it, such as model.fp16.safetensors.
  kOtherIndex,
  kOtherSafetensors,
  kGgufModel,
  kOtherFormat,
};

// In a directory of diffusers, the names that transformers loads are no better than any other.
Rank RankOf(const std::string& name, const ModelConfig& config) {
  const std::string lower = absl::AsciiStrToLower(name);
  if (config.is_of_diffusers && lower.starts_with("model.") && lower.contains(".safetensors")) {
    return kOtherSafetensors;
  }
  const size_t usual = std::ranges::find(kUsualNames, lower) - kUsualNames.begin();
  if (usual < kUsualNames.size()) return Rank(usual);
  const Format format = FormatFromName(name);
  if (format == Format::kGguf && !lower.contains("mmproj")) return kGgufModel;
  if (format != Format::kSafetensors) return kOtherFormat;
  const bool has_usual_stem =
      lower.starts_with("model.") || lower.starts_with("diffusion_pytorch_model.");
  if (has_usual_stem && !lower.contains("-of-0")) return kVariant;
  return lower.ends_with(".json") ? kOtherIndex : kOtherSafetensors;
}

bool IsOneOfSeveralShards(const std::string& name) {
  return absl::EndsWithIgnoreCase(name, ".safetensors") && name.contains("-of-0") &&
         !name.contains("-00001-of-00001.");
}

std::string PathIn(const Folder& folder, std::string_view name) {
  return Cat(folder.path(), folder.path().ends_with('/') ? "" : "/", name);
}

bool IsPipeline(const std::vector<std::string>& names) {
  return std::ranges::contains(names, "model_index.json") ||
         std::ranges::contains(names, "modular_model_index.json");
}

// Quantisers and Mistral's tools save a whole model under names of their own.
bool IsNamedAsWholeModel(const std::string& name) {
  const auto has = [&](const char* word) { return absl::StrContainsIgnoreCase(name, word); };
  constexpr std::array kParts = {"adapter", "head", "lora", "optimizer", "tokenizer"};
  return (has("model") || has("consolidated") || has("weights")) &&
         std::ranges::none_of(kParts, has);
}

Failure PipelineRefused(const Folder& folder) {
  return Fail(kSourceUnsupported, Quote(folder.path()),
              " is a diffusers pipeline, whose models are in subdirectories. Name one of them, ",
              "or share the whole pipeline with resident.torch.from_pretrained.");
}

Failure NoCheckpoint(const Folder& folder, const std::vector<std::string>& names) {
  if (IsPipeline(names)) return PipelineRefused(folder);
  for (const std::string& name : names) {
    const std::string lower = absl::AsciiStrToLower(name);
    if (IsPickleName(lower) || lower.ends_with("model.bin")) {
      return PickleRefused(PathIn(folder, name));
    }
  }
  return Fail(
      kSourceNotFound, "the directory ", Quote(folder.path()), " has no model.safetensors, ",
      "and no other checkpoint that can be found. Name the file or subdirectory that you mean.");
}

// Fails if the folder belongs to a framework that would not take the file `found` for the model.
// A GGUF file is a whole model that was converted, and is never a side file.
Status CheckIsNotSideFile(const Folder& folder, const std::vector<std::string>& names,
                          const ModelConfig& config, const std::string& found,
                          bool may_lack_files) {
  const Rank rank = RankOf(found, config);
  if ((rank < kAdapter && found == kUsualNames[rank]) || rank == kGgufModel) return {};
  if (IsPipeline(names)) return PipelineRefused(folder);
  for (const std::string_view name : kUnreadableNames) {
    if (!std::ranges::contains(names, name)) continue;
    if (rank == kAdapter && name == "adapter_model.bin") continue;
    return Fail(kSourceUnsupported, "the model in ", Quote(folder.path()), " is ", Quote(name),
                ", which the server cannot read. Load it in a builder for resident.torch.share, ",
                "or save it as safetensors. If you mean ", Quote(found), ", name that file.");
  }
  if (rank == kAdapter && std::ranges::contains(names, "adapter_config.json")) return {};
  if (may_lack_files) {
    return Fail(kSourceNotFound, Quote(folder.path()), " may lack the model that goes with ",
                Quote(found), ".");
  }
  const bool is_named_as_model = rank == kVariant || IsNamedAsWholeModel(found) ||
                                 std::ranges::contains(names, "quantize_config.json");
  if (!config.describes_a_model || is_named_as_model) return {};
  return Fail(kSourceNotFound, Quote(folder.path()), " has a model's config.json but no ",
              "model.safetensors, so its download may be incomplete. If you mean ", Quote(found),
              ", name that file.");
}

}  // namespace

// An index is NAME.safetensors.index.json, with any variant before or after "index".
Format FormatFromName(std::string_view name) {
  const std::string lower = absl::AsciiStrToLower(name);
  if (lower.ends_with(".json") && lower.contains(".safetensors.") && lower.contains(".index.")) {
    return Format::kSafetensors;
  }
  for (const Format format : std::span(kFormats).subspan(std::to_underlying(Format::kNpy))) {
    if (lower.ends_with(Cat(".", Name(format)))) return format;
  }
  return Format::kUnspecified;
}

Result<std::string> FindCheckpoint(const Folder& folder, Format format, bool may_lack_files) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, folder.List(kUsualNames));
  const bool wants_model = format == Format::kUnspecified || format == Format::kSafetensors;
  ModelConfig config;
  if (wants_model && (!folder.can_be_listed() || std::ranges::contains(names, kModelConfigName))) {
    ASSIGN_OR_RETURN(config, ReadModelConfig(folder));
  }
  if (!config.weights_file.empty()) return config.weights_file;

  std::map<Rank, std::map<std::string, std::string>> ranked;  // A split file's parts count once.
  for (const std::string& name : names) {
    const Format named_format = FormatFromName(name);
    // Hidden files are skipped, because macOS adds a "._" file for each file that it copies.
    if (name.starts_with('.') || named_format == Format::kUnspecified) continue;
    if (format != Format::kUnspecified && format != named_format) continue;
    ranked[RankOf(name, config)][named_format == Format::kGguf ? FirstGgufPart(name) : name] = name;
  }
  if (ranked.empty()) return NoCheckpoint(folder, names);

  const auto& best = ranked.begin()->second;
  const std::string& first = best.begin()->second;
  if (std::ranges::any_of(std::views::values(best), IsOneOfSeveralShards)) {
    return Fail(kSourceNotFound, Quote(folder.path()), " has shards but no *", kShardIndexSuffix,
                ". Download that too, or wait until the checkpoint is completely saved.");
  }
  if (wants_model)
    RETURN_IF_ERROR(CheckIsNotSideFile(folder, names, config, first, may_lack_files));
  if (best.size() == 1) return first;
  return Fail(kInvalidArgument, Quote(folder.path()), " has several checkpoints, such as ",
              Quote(first), " and ", Quote(std::next(best.begin())->second),
              ". Name the one that you mean.");
}

}  // namespace resident::server

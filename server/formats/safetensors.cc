#include "server/formats/safetensors.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <tuple>

#include "server/formats/safetensors_header.h"

namespace resident::server {
namespace {

using Json = nlohmann::json;

// A file is the header's length in these bytes, the header as JSON, and the tensors with no gaps.
constexpr uint64_t kLengthSize = 8;

uint64_t HeaderLength(std::string_view start) {
  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthSize);
  return length;
}

bool HasPreamble(std::string_view start) {
  return start.size() > kLengthSize && start[kLengthSize] == '{' &&
         HeaderLength(start) <= kMaxHeaderSize;
}

Result<Json> ParseJson(const std::string& text, const File& file) {
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    return BadJson(file, error);
  }
}

// Sorts the tensors, checks that they fill the file from `data_start` on, and counts their offsets
// from the file's start.
Status PlaceInFile(std::vector<Tensor>& tensors, uint64_t data_start, const File& file) {
  const auto place = [](const Tensor& tensor) {
    return std::tie(tensor.offset, tensor.size, tensor.name);
  };
  if (!std::ranges::is_sorted(tensors, {}, place)) std::ranges::sort(tensors, {}, place);
  uint64_t end = data_start;
  for (Tensor& tensor : tensors) {
    tensor.offset += data_start;
    if (tensor.offset != end) {
      return Damaged(file, "tensor ", Quote(tensor.name), " does not start where another ends");
    }
    end += tensor.size;
  }
  if (end > file.size()) return Truncated(file, end);
  if (end < file.size()) {
    return Damaged(file, "it has ", Count(file.size() - end, "byte"), " after its last tensor");
  }
  return {};
}

// The tensors that the index promises, by shard.
Result<std::map<std::string, std::set<std::string>>> ParseIndex(const File& index) {
  if (index.size() > kMaxHeaderSize) return NotOfFormat(index, "shard index");
  ASSIGN_OR_RETURN(const std::string text, index.ReadString(0, index.size()));
  ASSIGN_OR_RETURN(const Json json, ParseJson(text, index));
  if (!json.contains("weight_map") || !json["weight_map"].is_object() ||
      json["weight_map"].empty()) {
    return Damaged(index, "it has no weight_map");
  }
  std::map<std::string, std::set<std::string>> shards;
  for (const auto& [tensor, shard] : json["weight_map"].items()) {
    const std::string name = shard.is_string() ? shard.get<std::string>() : "";
    if (name.empty() || name.contains('\0') || name.starts_with('/') ||
        Cat("/", name, "/").contains("/../")) {
      return Damaged(index, "the shard of ", Quote(tensor), " is no file in the index's directory");
    }
    shards[name].insert(tensor);
  }
  return shards;
}

}  // namespace

bool LooksLikeSafetensors(std::string_view start, uint64_t size) {
  return HasPreamble(start) && start.substr(kLengthSize).starts_with("{\"") &&
         kLengthSize + HeaderLength(start) <= size;
}

Result<ParsedFile> ParseSafetensors(File file) {
  ASSIGN_OR_RETURN(const std::string start, file.ReadString(0, kLengthSize + 1));
  if (!HasPreamble(start)) return NotOfFormat(file, "safetensors");
  const uint64_t data_start = kLengthSize + HeaderLength(start);
  if (data_start > file.size()) return Truncated(file, data_start);
  ASSIGN_OR_RETURN(const std::string text, file.ReadString(kLengthSize, HeaderLength(start)));
  ParsedFile parsed{std::move(file)};
  RETURN_IF_ERROR(ParseSafetensorsHeader(text, parsed));
  RETURN_IF_ERROR(PlaceInFile(parsed.tensors, data_start, parsed.file));
  return parsed;
}

Result<std::vector<ParsedFile>> ParseShards(File index) {
  ASSIGN_OR_RETURN(auto shards, ParseIndex(index));
  const std::filesystem::path index_path = index.path();
  std::vector<ParsedFile> files;
  files.push_back({std::move(index)});

  std::set<std::string> seen;
  for (auto& [name, promised] : shards) {
    Result<File> file = File::Open(index_path.parent_path() / name);
    if (!file) {
      return Reword(file.error(), Quote(index_path.native()),
                    " names a shard that cannot be read: ", file.error().message);
    }
    ASSIGN_OR_RETURN(ParsedFile shard, ParseSafetensors(*std::move(file)));
    for (const Tensor& tensor : shard.tensors) {
      if (!seen.insert(tensor.name).second) {
        return Damaged(shard.file, "tensor ", Quote(tensor.name), " is in another shard too");
      }
      promised.erase(tensor.name);
    }
    if (!promised.empty()) {
      return Damaged(shard.file, "it lacks tensor ", Quote(*promised.begin()),
                     ", which the index says is there");
    }
    files.push_back(std::move(shard));
  }
  return files;
}

Result<std::string> FindCheckpoint(const std::string& directory) {
  std::error_code error;
  std::set<std::string> paths;
  for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    // macOS leaves hidden "._" twins of the files that it copies.
    if (!entry->path().filename().native().starts_with('.')) paths.insert(entry->path());
  }
  if (error)
    return Fail(kSourceUnreadable, "cannot list ", Quote(directory), ": ", error.message());

  for (const std::string_view suffix : {kShardIndexSuffix, std::string_view(".safetensors")}) {
    std::vector<std::string> found;
    std::ranges::copy_if(paths, std::back_inserter(found),
                         [&](const std::string& path) { return path.ends_with(suffix); });
    if (found.empty()) continue;
    if (std::filesystem::path(found.front()).filename().native().contains("-of-0")) {
      return Fail(kSourceNotFound, Quote(directory), " has shards but no *", kShardIndexSuffix,
                  ". Download that too, or wait until the checkpoint is completely saved.");
    }
    if (found.size() == 1) return found.front();
    return Fail(kInvalidArgument, Quote(directory), " has several checkpoints, such as ",
                Quote(found[0]), " and ", Quote(found[1]), ". Name the one that you mean.");
  }
  return Fail(kSourceNotFound, "the directory ", Quote(directory),
              " has no safetensors file. Name the file that you mean.");
}

}  // namespace resident::server

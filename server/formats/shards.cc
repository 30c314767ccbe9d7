#include "server/formats/shards.h"

#include <ranges>
#include <set>

#include "server/formats/file_sniffing.h"
#include "server/formats/json_reader.h"
#include "server/formats/safetensors.h"

namespace resident::server {
namespace {

// The tensors that the index promises, by shard.
using Promised = std::map<std::string, std::set<std::string>>;

class IndexReader final : public JsonReader {
 public:
  IndexReader(const File& index, Promised& shards) : index_(index), shards_(shards) {}

 private:
  Status OnKey(int depth, const std::string& key) override {
    if (depth == 1) in_map_ = key == "weight_map";
    tensor_ = key;
    return {};
  }

  Status OnValue(int depth, const Value& value) override {
    if (!in_map_ || depth < 2) return {};
    const std::string_view name = value.text;
    if (name.empty() || name.contains('\0') || name.starts_with('/') ||
        Cat("/", name, "/").contains("/../")) {
      return Damaged(index_, "the shard of ", Quote(tensor_),
                     " is no file in the index's directory");
    }
    shards_[std::string(name)].insert(tensor_);
    if (shards_.size() > kMaxParts) return PastLimit(index_, kMaxParts, "shards");
    if (++count_ > kMaxEntries) return PastLimit(index_, kMaxEntries, "tensors");
    return {};
  }

  const File& index_;
  Promised& shards_;
  bool in_map_ = false;
  std::string tensor_;
  size_t count_ = 0;
};

}  // namespace

Result<ParsedFiles> ParseShards(const FilePtr& index, const Folder& folder) {
  if (index->size() > kMaxHeaderSize) return PastLimit(*index, kMaxHeaderSize, "bytes of index");
  Promised shards;
  RETURN_IF_ERROR(IndexReader(*index, shards).Read(*index, 0, index->size()));
  if (shards.empty()) return Damaged(*index, "it has no weight_map");
  const auto names = std::views::keys(shards);
  const auto opened = folder.OpenAll(std::vector(names.begin(), names.end()));
  if (!opened) {
    return Reword(opened.error(), Quote(index->path()),
                  " names a shard that is missing or cannot be read: ", opened.error().message);
  }

  ParsedFiles files = Alone({index});
  size_t count = 0;
  for (auto file = opened->begin(); std::set<std::string>& promised : std::views::values(shards)) {
    RETURN_IF_ERROR(CheckGenuine(**file));
    ASSIGN_OR_RETURN(ParsedFile shard, ParseSafetensors(*file++));
    for (const Tensor& tensor : shard.tensors) promised.erase(tensor.name);
    if (!promised.empty()) {
      return Damaged(*shard.file, "it lacks tensor ", Quote(*promised.begin()),
                     ", which the index says is there");
    }
    count += shard.tensors.size();
    if (count > kMaxEntries) return PastLimit(*index, kMaxEntries, "tensors");
    files.push_back(std::move(shard));
  }
  return files;
}

}  // namespace resident::server

#include "server/formats/safetensors.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <ranges>
#include <set>
#include <tuple>
#include <unordered_map>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "server/formats/file_sniffing.h"
#include "server/formats/json_reader.h"

namespace resident::server {
namespace {

// A file holds the header's length in 8 bytes, the header as JSON, and the tensors without gaps.
constexpr uint64_t kLengthSize = 8;

uint64_t HeaderLength(std::string_view start) {
  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthSize);
  return length;
}

// The header maps tensor names to entries, whose fields are dtype, shape and data_offsets. Unknown
// fields may hold anything. The offsets are relative to the start of the data.
class EntryReader final : public JsonReader {
 public:
  EntryReader(ParsedFile& parsed, HeaderBudget& budget)
      : parsed_(parsed), budget_(budget), file_(*parsed.file), quoted_path_(Quote(file_.path())) {}

 private:
  enum Depth : int { kInHeader = 1, kInEntry, kInArray };

  Status OnKey(int depth, const std::string& key) override {
    if (depth == kInHeader) {
      is_metadata_ = key == "__metadata__";
      tensor_ = {.name = key};
      shape_.reset();
      offsets_.reset();
    } else if (depth == kInEntry) {
      field_ = key;
    }
    return {};
  }

  Status OnValue(int depth, const Value& value) override {
    if (depth < kInEntry && value.kind == Kind::kObject) return {};
    if (is_metadata_) return AddMetadata(depth, value);
    if (depth < kInEntry || (array_ && value.kind != Kind::kCount)) return InvalidEntry();
    if (array_) {
      if (array_->size() == kMaxRank)
        return LimitExceeded(file_, kMaxRank, "dimensions in a tensor");
      array_->push_back(static_cast<int64_t>(value.count));
    } else if (depth == kInEntry && field_ == "dtype") {
      tensor_.dtype = value.text;
    } else if (depth == kInEntry && value.kind == Kind::kArray) {
      if (field_ == "shape") array_ = &shape_.emplace();
      if (field_ == "data_offsets") array_ = &offsets_.emplace();
    }
    return {};
  }

  Status OnEnd(int depth) override {
    array_ = nullptr;
    return depth == kInHeader && !is_metadata_ ? AddTensor() : Status();
  }

  Failure InvalidEntry() const {
    return Damaged(file_, "tensor ", Quote(tensor_.name),
                   " lacks a valid dtype, shape or data_offsets");
  }

  Status AddTensor() {
    if (tensor_.dtype.empty() || !shape_ || !offsets_ || offsets_->size() != 2)
      return InvalidEntry();
    RETURN_IF_ERROR(budget_.AddTensors(1));
    tensor_.shape = *std::move(shape_);
    tensor_.offset = offsets_->front();
    ASSIGN_OR_RETURN(tensor_.size, SizeOf(tensor_, quoted_path_));
    const uint64_t end = offsets_->back();
    if (end < tensor_.offset || end - tensor_.offset != tensor_.size || end > INT64_MAX) {
      return Damaged(file_, "tensor ", Quote(tensor_.name), " needs ", tensor_.size,
                     " bytes, but its data_offsets run from ", tensor_.offset, " to ", end);
    }
    parsed_.tensors.push_back(std::move(tensor_));
    return {};
  }

  Status AddMetadata(int depth, const Value& value) {
    if (depth == kInHeader && value.kind == Kind::kNull) return {};
    if (depth != kInEntry || value.kind != Kind::kText) {
      return Damaged(file_, "its __metadata__ does not map text to text");
    }
    if (field_.size() > kMaxNameSize) return LimitExceeded(file_, kMaxNameSize, "bytes in a key");
    RETURN_IF_ERROR(budget_.AddKeys(1));
    parsed_.metadata[field_] = value.text;
    return {};
  }

  ParsedFile& parsed_;
  HeaderBudget& budget_;
  const File& file_;
  const std::string quoted_path_;

  // The state of the entry that is being read.
  bool is_metadata_ = false;
  std::string field_;
  Tensor tensor_;
  std::optional<std::vector<int64_t>> shape_;
  std::optional<std::vector<int64_t>> offsets_;
  std::vector<int64_t>* array_ = nullptr;
};

// Sorts the tensors, checks that they fill the file from `data_start` on, and makes their offsets
// relative to the file.
Status ResolveSafetensorsOffsets(std::vector<Tensor>& tensors, uint64_t data_start,
                                 const File& file) {
  const auto sort_key = [](const Tensor& tensor) {
    return std::tie(tensor.offset, tensor.size, tensor.name);
  };
  if (!std::ranges::is_sorted(tensors, {}, sort_key)) std::ranges::sort(tensors, {}, sort_key);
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

// The names of the tensors that the index lists for each shard.
using TensorsByShard = std::map<std::string, std::set<std::string>>;

class IndexReader final : public JsonReader {
 public:
  IndexReader(const File& index, TensorsByShard& shards) : index_(index), shards_(shards) {}

 private:
  Status OnKey(int depth, const std::string& key) override {
    if (depth == 1) in_map_ = key == "weight_map";
    tensor_ = key;
    return {};
  }

  Status OnValue(int depth, const Value& value) override {
    if (!in_map_ || depth < 2) return {};
    const std::string_view name = value.text;
    if (!IsWithinFolder(name)) {
      return Damaged(index_, "the shard of ", Quote(tensor_),
                     " is not a file in the index's directory");
    }
    shards_[std::string(name)].insert(tensor_);
    if (shards_.size() > kMaxParts) return LimitExceeded(index_, kMaxParts, "shards");
    if (++count_ > kMaxEntries) return LimitExceeded(index_, kMaxEntries, "tensors");
    return {};
  }

  const File& index_;
  TensorsByShard& shards_;
  bool in_map_ = false;
  std::string tensor_;
  size_t count_ = 0;
};

// `files` has the index, and then one file for each entry of `listed`.
Status DropOverriddenTensors(const TensorsByShard& listed, ParsedFiles& files) {
  std::unordered_map<std::string, size_t> last_shard;
  for (size_t shard = 1; shard < files.size(); ++shard) {
    for (const Tensor& tensor : files[shard].tensors) last_shard[tensor.name] = shard;
  }
  size_t shard = 1;
  for (const auto& [shard_name, names] : listed) {
    for (const std::string& name : names) {
      if (last_shard.at(name) == shard) continue;
      return Fail(kSourceMalformed, Quote(files.front().file->path()), " says that ", Quote(name),
                  " is in ", Quote(shard_name), ", but transformers would load the copy in ",
                  Quote(files[last_shard.at(name)].file->path()), ", whose name sorts later. ",
                  "Remove the wrong copy, or rename its shard.");
    }
    std::erase_if(files[shard].tensors,
                  [&](const Tensor& tensor) { return last_shard.at(tensor.name) != shard; });
    ++shard;
  }
  return {};
}

}  // namespace

bool LooksLikeShardIndex(std::string_view start) {
  const std::string_view text =
      absl::StripLeadingAsciiWhitespace(absl::StripPrefix(start, "\xEF\xBB\xBF"));
  return text.starts_with('{') && !text.contains('\0') && text.contains(R"("weight_map")");
}

bool LooksLikeSafetensors(std::string_view start) {
  if (start.size() <= kLengthSize || HeaderLength(start) > kMaxHeaderSize) return false;
  std::string_view header = start.substr(kLengthSize, HeaderLength(start));
  return absl::ConsumePrefix(&header, "{") &&
         absl::StripLeadingAsciiWhitespace(header).starts_with('"') && header.contains("\":");
}

Result<ParsedFile> ParseSafetensors(FilePtr file, HeaderBudget& budget) {
  ASSIGN_OR_RETURN(const std::string start, file->ReadString(0, kLengthSize + 1));
  if (start.size() <= kLengthSize) return Truncated(*file, kLengthSize + 2);
  if (start.back() != '{' &&
      !(absl::ascii_isspace(start.back()) && HeaderLength(start) <= kMaxHeaderSize))
    return NotOfFormat(*file, "safetensors");
  RETURN_IF_ERROR(budget.AddBytes(HeaderLength(start)));
  const uint64_t data_start = kLengthSize + HeaderLength(start);
  if (data_start > file->size()) return Truncated(*file, data_start);
  ParsedFile parsed{std::move(file)};
  RETURN_IF_ERROR(EntryReader(parsed, budget).Read(*parsed.file, kLengthSize, data_start));
  RETURN_IF_ERROR(ResolveSafetensorsOffsets(parsed.tensors, data_start, *parsed.file));
  return parsed;
}

Result<ParsedFiles> ParseShards(const FilePtr& index, const Folder& folder, HeaderBudget& budget) {
  RETURN_IF_ERROR(budget.AddBytes(index->size()));
  TensorsByShard shards;
  RETURN_IF_ERROR(IndexReader(*index, shards).Read(*index, 0, index->size()));
  if (shards.empty()) return Damaged(*index, "it has no weight_map");
  const std::vector names(std::views::keys(shards).begin(), std::views::keys(shards).end());
  const std::string context =
      Cat(Quote(index->path()), " names a shard that is missing or cannot be read: ");

  ParsedFiles files = Alone({index});
  RETURN_IF_ERROR(folder.OpenEach(names, context, [&](const FilePtr& file) -> Status {
    RETURN_IF_ERROR(CheckLooksLikeData(*file));
    ASSIGN_OR_RETURN(ParsedFile shard, ParseSafetensors(file, budget));
    std::set<std::string> missing = shards[names[files.size() - 1]];
    for (const Tensor& tensor : shard.tensors) missing.erase(tensor.name);
    if (!missing.empty()) {
      return Damaged(*shard.file, "it lacks tensor ", Quote(*missing.begin()),
                     ", which the index says is there");
    }
    files.push_back(std::move(shard));
    return {};
  }));
  RETURN_IF_ERROR(DropOverriddenTensors(shards, files));
  return files;
}

}  // namespace resident::server

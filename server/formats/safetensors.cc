#include "server/formats/safetensors.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "server/formats/file_sniffing.h"
#include "server/formats/json_reader.h"

namespace resident::server {
namespace {

// A file is the header's length in these bytes, the header as JSON, and the tensors with no gaps.
constexpr uint64_t kLengthSize = 8;

uint64_t HeaderLength(std::string_view start) {
  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthSize);
  return length;
}

// The header maps names to entries, an entry maps fields to values, and two of those are arrays.
// Fields that it does not know may hold anything. Offsets are from the start of the data.
class EntryReader final : public JsonReader {
 public:
  explicit EntryReader(ParsedFile& parsed)
      : parsed_(parsed), file_(*parsed.file), place_(Quote(file_.path())) {}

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
    if (depth < kInEntry || (array_ && value.kind != Kind::kCount)) return Improper();
    if (array_) {
      if (array_->size() == kMaxRank) return PastLimit(file_, kMaxRank, "dimensions in a tensor");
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

  Failure Improper() const {
    return Damaged(file_, "tensor ", Quote(tensor_.name),
                   " lacks a proper dtype, shape or data_offsets");
  }

  Status AddTensor() {
    if (tensor_.dtype.empty() || !shape_ || !offsets_ || offsets_->size() != 2) return Improper();
    if (parsed_.tensors.size() == kMaxEntries) return PastLimit(file_, kMaxEntries, "tensors");
    tensor_.shape = *std::move(shape_);
    tensor_.offset = offsets_->front();
    ASSIGN_OR_RETURN(tensor_.size, SizeOf(tensor_, place_));
    const uint64_t end = offsets_->back();
    if (end < tensor_.offset || end - tensor_.offset != tensor_.size || end > INT64_MAX) {
      return Damaged(file_, "tensor ", Quote(tensor_.name), " needs ", tensor_.size,
                     " bytes, and is said to lie from ", tensor_.offset, " to ", end);
    }
    parsed_.tensors.push_back(std::move(tensor_));
    return {};
  }

  Status AddMetadata(int depth, const Value& value) {
    if (depth == kInHeader && value.kind == Kind::kNull) return {};
    if (depth != kInEntry || value.kind != Kind::kText) {
      return Damaged(file_, "its __metadata__ does not map text to text");
    }
    if (field_.size() > kMaxNameSize) return PastLimit(file_, kMaxNameSize, "bytes in a key");
    if (parsed_.metadata.size() == kMaxEntries) return PastLimit(file_, kMaxEntries, "keys");
    parsed_.metadata[field_] = value.text;
    return {};
  }

  ParsedFile& parsed_;
  const File& file_;
  const std::string place_;

  bool is_metadata_ = false;  // The rest is about the entry that is being read.
  std::string field_;
  Tensor tensor_;
  std::optional<std::vector<int64_t>> shape_;
  std::optional<std::vector<int64_t>> offsets_;
  std::vector<int64_t>* array_ = nullptr;
};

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

}  // namespace

bool LooksLikeSafetensors(std::string_view start) {
  if (start.size() <= kLengthSize || HeaderLength(start) > kMaxHeaderSize) return false;
  std::string_view header = start.substr(kLengthSize, HeaderLength(start));
  return absl::ConsumePrefix(&header, "{") &&
         absl::StripLeadingAsciiWhitespace(header).starts_with('"') && header.contains("\":");
}

Result<ParsedFile> ParseSafetensors(FilePtr file) {
  ASSIGN_OR_RETURN(const std::string start, file->ReadString(0, kLengthSize + 1));
  if (start.size() <= kLengthSize) return Truncated(*file, kLengthSize + 2);
  if (start.back() != '{' &&
      !(absl::ascii_isspace(start.back()) && HeaderLength(start) <= kMaxHeaderSize))
    return NotOfFormat(*file, "safetensors");
  if (HeaderLength(start) > kMaxHeaderSize)
    return PastLimit(*file, kMaxHeaderSize, "bytes of header");
  const uint64_t data_start = kLengthSize + HeaderLength(start);
  if (data_start > file->size()) return Truncated(*file, data_start);
  ParsedFile parsed{std::move(file)};
  RETURN_IF_ERROR(EntryReader(parsed).Read(*parsed.file, kLengthSize, data_start));
  RETURN_IF_ERROR(PlaceInFile(parsed.tensors, data_start, *parsed.file));
  return parsed;
}

}  // namespace resident::server

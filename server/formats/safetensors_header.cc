#include "server/formats/safetensors_header.h"

#include <nlohmann/json.hpp>
#include <optional>
#include <unordered_set>

namespace resident::server {
namespace {

// The header maps names to entries, an entry maps fields to values, and two of those are arrays.
// Fields that it does not know may hold anything.
class HeaderReader final : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit HeaderReader(ParsedFile& parsed) : parsed_(parsed), place_(Quote(parsed.file.path())) {}

  const Status& status() const { return status_; }

  bool key(std::string& key) override {
    if (depth_ == kInHeader) {
      is_metadata_ = key == "__metadata__";
      tensor_ = {.name = key};
      shape_.reset();
      offsets_.reset();
      has_dtype_ = false;
    } else if (depth_ == kInEntry) {
      field_ = key;
    }
    return true;
  }

  bool string(std::string& text) override {
    if (depth_ == kInEntry && is_metadata_) return Note(AddMetadata(text));
    if (depth_ != kInEntry || field_ != "dtype") return Other();
    tensor_.dtype = text;
    return has_dtype_ = true;
  }

  bool number_unsigned(uint64_t number) override {
    if (depth_ != kInArray || !array_) return Other();
    array_->push_back(static_cast<int64_t>(number));
    return true;
  }

  bool start_array(size_t /*size*/) override {
    if (depth_ == kInEntry && !is_metadata_ && (field_ == "shape" || field_ == "data_offsets")) {
      array_ = &(field_ == "shape" ? shape_ : offsets_).emplace();
    } else if (!Other()) {
      return false;
    }
    ++depth_;
    return true;
  }

  bool end_array() override {
    --depth_;
    array_ = nullptr;
    return true;
  }

  bool start_object(size_t /*size*/) override {
    const bool allowed = depth_ < kInEntry || Other();
    ++depth_;
    return allowed;
  }

  bool end_object() override { return --depth_ != kInHeader || is_metadata_ || Note(AddTensor()); }

  bool null() override { return (depth_ == kInHeader && is_metadata_) || Other(); }
  bool boolean(bool /*value*/) override { return Other(); }
  bool number_integer(int64_t /*value*/) override { return Other(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return Other(); }
  bool binary(binary_t& /*value*/) override { return Other(); }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    return Note(BadJson(parsed_.file, error));
  }

 private:
  enum Depth : int { kInHeader = 1, kInEntry, kInArray };

  // A value that has no meaning where it stands.
  bool Other() {
    if (is_metadata_) {
      return Note(Damaged(parsed_.file, "its __metadata__ does not map text to text"));
    }
    return (depth_ >= kInEntry && !array_) || Note(Improper());
  }

  Failure Improper() const {
    return Damaged(parsed_.file, "tensor ", Quote(tensor_.name),
                   " lacks a proper dtype, shape or data_offsets");
  }

  Status AddTensor() {
    if (!has_dtype_ || !shape_ || !offsets_ || offsets_->size() != 2) return Improper();
    tensor_.shape = *std::move(shape_);
    tensor_.offset = offsets_->front();
    ASSIGN_OR_RETURN(tensor_.size, SizeOf(tensor_, place_));
    const uint64_t end = offsets_->back();
    if (end < tensor_.offset || end - tensor_.offset != tensor_.size || end > INT64_MAX) {
      return Damaged(parsed_.file, "tensor ", Quote(tensor_.name), " needs ", tensor_.size,
                     " bytes, and is said to lie from ", tensor_.offset, " to ", end);
    }
    parsed_.tensors.push_back(std::move(tensor_));
    return {};
  }

  Status AddMetadata(const std::string& text) {
    if (field_.size() + text.size() > kMaxMetadataEntrySize) {
      return Fail(kSourceUnsupported, "the metadata entry ", Quote(field_), " in ", place_,
                  " is larger than ", ByteSize(kMaxMetadataEntrySize), ". Save it as a tensor.");
    }
    parsed_.metadata[field_] = text;
    return {};
  }

  bool Note(Status status) {
    status_ = std::move(status);
    return status_.has_value();
  }

  ParsedFile& parsed_;
  const std::string place_;
  Status status_;
  int depth_ = 0;

  bool is_metadata_ = false;  // The rest is about the entry that is being read.
  std::string field_;
  Tensor tensor_;
  bool has_dtype_ = false;
  std::optional<std::vector<int64_t>> shape_;
  std::optional<std::vector<int64_t>> offsets_;
  std::vector<int64_t>* array_ = nullptr;
};

}  // namespace

Status ParseSafetensorsHeader(const std::string& text, ParsedFile& parsed) {
  HeaderReader reader(parsed);
  nlohmann::json::sax_parse(text, &reader);
  RETURN_IF_ERROR(reader.status());
  std::unordered_set<std::string_view> names(parsed.tensors.size());
  for (const Tensor& tensor : parsed.tensors) {
    if (!names.insert(tensor.name).second) {
      return Damaged(parsed.file, "it has two tensors called ", Quote(tensor.name));
    }
  }
  return {};
}

Failure BadJson(const File& file, const std::exception& error) {
  const std::string_view cause = error.what();  // "[its id] where, and what was expected"
  return Damaged(file, "its JSON has a ", Printable(cause.substr(cause.find(' ') + 1), 200));
}

}  // namespace resident::server

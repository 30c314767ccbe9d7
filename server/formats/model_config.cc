#include "server/formats/model_config.h"

#include "server/formats/json_reader.h"

namespace resident::server {
namespace {

class ModelConfigReader final : public JsonReader {
 public:
  ModelConfig config;

 private:
  Status OnKey(int /*depth*/, const std::string& key) override {
    key_ = key;
    return {};
  }

  Status OnValue(int depth, const Value& value) override {
    if (depth != 1 || value.kind != Kind::kText) return {};
    if (key_ == "transformers_weights") config.weights_file = value.text;
    config.describes_a_model |= key_ == "model_type" || key_ == "_class_name";
    config.is_of_diffusers |= key_ == "_diffusers_version";
    return {};
  }

  std::string key_;
};

}  // namespace

Result<ModelConfig> ReadModelConfig(const Folder& folder) {
  const Result<FilePtr> file = folder.Open(kModelConfigName);
  if (!file && (file.error().Is(kSourceUnavailable) || file.error().Is(kCancelled))) {
    return Failure(file.error());
  }
  if (!file) return ModelConfig();

  // Python writes Infinity, which is not JSON, so what precedes a syntax error still counts.
  ModelConfigReader reader;
  const Status read = reader.Read(**file, 0, std::min((*file)->size(), kMaxHeaderSize));
  if (!read && !read.error().Is(kSourceMalformed) && !read.error().Is(kSourceUnsupported)) {
    return Failure(read.error());
  }
  const std::string& name = reader.config.weights_file;
  if (name.empty() || IsWithinFolder(name)) return reader.config;
  return Damaged(**file, "its transformers_weights is not a file in its directory");
}

}  // namespace resident::server

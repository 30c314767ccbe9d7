// The config.json that transformers and diffusers save beside a model's weights.
#pragma once

#include <string>

#include "server/sources/folder.h"

namespace resident::server {

inline constexpr const char* kModelConfigName = "config.json";

struct ModelConfig {
  bool describes_a_model = false;  // Other programs use the same file name.
  bool is_of_diffusers = false;
  std::string weights_file;  // The file that transformers is told to load, if any.
};

// Returns an empty ModelConfig if the folder has no such file, or if it may not be read.
Result<ModelConfig> ReadModelConfig(const Folder& folder);

}  // namespace resident::server

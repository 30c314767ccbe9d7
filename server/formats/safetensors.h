// The safetensors format, in one file or in the shards that transformers writes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/formats/header.h"

namespace resident::server {

inline constexpr std::string_view kShardIndexSuffix = ".safetensors.index.json";

// `start` is the first bytes of a file of `size` bytes.
bool LooksLikeSafetensors(std::string_view start, uint64_t size);

Result<ParsedFile> ParseSafetensors(File file);

// The index itself, which has no tensors, and then the shards that it names.
Result<std::vector<ParsedFile>> ParseShards(File index);

// The path of the one index, or failing that the one safetensors file, in a model's directory.
Result<std::string> FindCheckpoint(const std::string& directory);

}  // namespace resident::server

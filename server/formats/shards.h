// A safetensors checkpoint in the shards that transformers writes.
#pragma once

#include <string_view>

#include "server/formats/header.h"
#include "server/sources/folder.h"

namespace resident::server {

inline constexpr std::string_view kShardIndexSuffix = ".safetensors.index.json";

// The index itself, and then the shards in `folder` that it names.
Result<ParsedFiles> ParseShards(const FilePtr& index, const Folder& folder);

}  // namespace resident::server

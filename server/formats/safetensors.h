// The safetensors format, in one file or in the shards that transformers writes.
#pragma once

#include <string_view>

#include "server/formats/header.h"
#include "server/sources/folder.h"

namespace resident::server {

// `start` is a file's first bytes.
bool LooksLikeSafetensors(std::string_view start);

Result<ParsedFile> ParseSafetensors(FilePtr file, HeaderBudget& budget);

inline constexpr std::string_view kShardIndexSuffix = ".safetensors.index.json";

// Whether a file that begins with `start` is a JSON index of shards, in any format.
bool LooksLikeShardIndex(std::string_view start);

// Returns the index, followed by the shards in `folder` that it names. A tensor that several shards
// have comes from the last in the order of their names, as in transformers. If the index names
// another shard for it, that is an error.
Result<ParsedFiles> ParseShards(const FilePtr& index, const Folder& folder, HeaderBudget& budget);

}  // namespace resident::server

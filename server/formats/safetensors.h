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

// Returns the index, followed by the shards in `folder` that it names.
Result<ParsedFiles> ParseShards(const FilePtr& index, const Folder& folder, HeaderBudget& budget);

}  // namespace resident::server

// GGUF, versions 2 and 3, in one file or split into parts.
#pragma once

#include <string>
#include <string_view>

#include "server/formats/header.h"
#include "server/sources/folder.h"

namespace resident::server {

// `start` is a file's first bytes.
bool LooksLikeGguf(std::string_view start);

// The name of the first part if `name` is like "model-00002-of-00003.gguf", and else `name`.
std::string FirstGgufPart(const std::string& name);

// `file` is the one at `place`. Any part of a split file stands for them all.
Result<ParsedFiles> ParseGguf(FilePtr file, const Place& place);

}  // namespace resident::server

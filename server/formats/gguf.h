// GGUF, versions 2 and 3, in one file or split into parts.
#pragma once

#include <string>
#include <string_view>

#include "server/formats/header.h"
#include "server/sources/folder.h"

namespace resident::server {

// `start` is a file's first bytes.
bool LooksLikeGguf(std::string_view start);

// Returns the first part's name if `name` is like "model-00002-of-00003.gguf", or else `name`.
std::string FirstGgufPart(const std::string& name);

// `file` is the file at `place`. Given any part of a split file, it parses all the parts.
Result<ParsedFiles> ParseGguf(FilePtr file, const Place& place, HeaderBudget& budget);

}  // namespace resident::server

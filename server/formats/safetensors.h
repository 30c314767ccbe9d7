// The safetensors format.
#pragma once

#include <string_view>

#include "server/formats/header.h"

namespace resident::server {

// `start` is a file's first bytes.
bool LooksLikeSafetensors(std::string_view start);

Result<ParsedFile> ParseSafetensors(FilePtr file);

}  // namespace resident::server

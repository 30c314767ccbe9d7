// NumPy's .npy format, header versions 1 to 3.
#pragma once

#include <string_view>

#include "server/formats/header.h"

namespace resident::server {

// `start` is a file's first bytes.
bool LooksLikeNpy(std::string_view start);

Result<ParsedFile> ParseNpy(File file);

}  // namespace resident::server

// NumPy's .npy format, header versions 1 to 3.
#pragma once

#include <string>
#include <string_view>

#include "server/formats/header.h"

namespace resident::server {

// `start` is a file's first bytes.
bool LooksLikeNpy(std::string_view start);

// An array of a type that no tensor has becomes bytes, with one more axis for those of an item. The
// metadata then has numpy's type under "NAME.dtype".
Result<ParsedFile> ParseNpy(const FilePtr& file, const std::string& name = kUnnamedTensor);

}  // namespace resident::server

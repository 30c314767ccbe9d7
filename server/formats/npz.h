// NumPy's .npz format: a zip archive of npy files.
#pragma once

#include <string_view>

#include "server/formats/header.h"

namespace resident::server {

// `start` is a file's first bytes.
bool LooksLikeNpz(std::string_view start);

// As in numpy, a member of another kind is its bytes.
Result<ParsedFiles> ParseNpz(const FilePtr& file);

}  // namespace resident::server

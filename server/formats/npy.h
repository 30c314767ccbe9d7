// NumPy's .npy format, in header versions 1 to 3, and .npz, which is a zip archive of npy files.
#pragma once

#include <string>
#include <string_view>

#include "server/formats/header.h"

namespace resident::server {

// `start` is a file's first bytes.
bool LooksLikeNpy(std::string_view start);
bool LooksLikeNpz(std::string_view start);

// If the array's type has no tensor dtype, it becomes U8 with one more axis for an item's bytes.
// The metadata then has numpy's type under "NAME.dtype".
Result<ParsedFile> ParseNpy(const FilePtr& file, HeaderBudget& budget,
                            const std::string& name = kUnnamedTensor);

// As in numpy, a member that is not an npy file becomes an array of its bytes.
Result<ParsedFiles> ParseNpz(const FilePtr& file, HeaderBudget& budget);

}  // namespace resident::server

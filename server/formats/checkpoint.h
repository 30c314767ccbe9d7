// Chooses a format from a file's name, and a checkpoint from a directory.
#pragma once

#include <string>
#include <string_view>

#include "common/format.h"
#include "server/sources/folder.h"

namespace resident::server {

// Returns the format that a file's name implies, ignoring case, or kUnspecified.
Format FormatFromName(std::string_view name);

// Returns the name of the model's file or index in `folder`. Where transformers or diffusers would
// load other tensors from the folder, it fails and says why. `format` may be unspecified. A folder
// that `may_lack_files`, as a cache does, gives only a model that no missing file could outrank.
Result<std::string> FindCheckpoint(const Folder& folder, Format format, bool may_lack_files);

}  // namespace resident::server

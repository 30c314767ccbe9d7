// Which file a name or a directory stands for.
#pragma once

#include <string>
#include <string_view>

#include "common/format.h"
#include "server/sources/folder.h"

namespace resident::server {

// The format that a file's name claims, in either case of letters. Unspecified if it claims none.
Format FormatClaimedBy(std::string_view name);

// The name of the file that holds or leads to the model in `folder`. `format` may be unspecified.
Result<std::string> FindCheckpoint(const Folder& folder, Format format);

}  // namespace resident::server

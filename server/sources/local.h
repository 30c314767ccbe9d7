// The server's file system.
#pragma once

#include <string>

#include "server/sources/folder.h"
#include "server/sources/roots.h"

namespace resident::server {

// It must be a regular file.
Result<FilePtr> OpenLocalFile(const std::string& path, const Roots& roots = {});

Result<Place> LocatePath(const std::string& path, const Roots& roots = {});

// The commit that `revision` stands for in a repository's directory of a Hugging Face cache. It is
// `revision` itself if the cache knows no such branch or tag.
std::string CachedCommit(const std::string& repository, const std::string& revision,
                         const Roots& roots);

}  // namespace resident::server

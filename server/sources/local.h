// Sources in the server's file system.
#pragma once

#include <string>

#include "server/sources/folder.h"
#include "server/sources/roots.h"

namespace resident::server {

// Fails unless `path` is a regular file within `roots`.
Result<FilePtr> OpenLocalFile(const std::string& path, const Roots& roots = {});

Result<Place> LocatePath(const std::string& path, const Roots& roots = {});

// Looks up a branch or tag in a repository's directory of a Hugging Face cache. Returns its commit,
// or `revision` itself if the cache does not know it.
std::string CachedCommit(const std::string& repository, const std::string& revision,
                         const Roots& roots);

}  // namespace resident::server

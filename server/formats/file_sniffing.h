// Files that stand where data should be.
#pragma once

#include <string>
#include <string_view>

#include "server/sources/file.h"

namespace resident::server {

// Fails for an empty file, a Git LFS pointer, a web page and a PyTorch checkpoint, and says which.
Status CheckGenuine(const File& file);

// The name of the first member if `start` is that of a zip archive, and else nothing.
std::string_view FirstZipMember(std::string_view start);

// Whether PyTorch's or another pickled checkpoint goes by such a name, in lower case.
bool IsNameOfPickle(std::string_view name);

// Whether a file that begins with `start` could be a pickle, bare or in a zip archive.
Result<bool> MayBePickle(const File& file, std::string_view start);

Failure Pickled(const std::string& path);

// The failure of a file that does not begin as a file of `format` does.
Failure NotOfFormat(const File& file, std::string_view format);

}  // namespace resident::server

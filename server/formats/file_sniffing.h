// Recognises files that are commonly mistaken for data.
#pragma once

#include <string>
#include <string_view>

#include "server/sources/file.h"

namespace resident::server {

// Fails for an empty file, a Git LFS pointer, a web page and a PyTorch checkpoint, and says which.
Status CheckLooksLikeData(const File& file);

// Returns the first member's name if `start` begins a zip archive, and an empty string otherwise.
std::string_view FirstZipMember(std::string_view start);

// Whether a lower-case `name` is typical of a PyTorch checkpoint or another pickle.
bool IsPickleName(std::string_view name);

// Whether a file that begins with `start` could be a pickle, bare or in a zip archive.
Result<bool> MayBePickle(const File& file, std::string_view start);

Failure PickleRefused(const std::string& path);

// The error for a file whose first bytes do not match `format`.
Failure NotOfFormat(const File& file, std::string_view format);

}  // namespace resident::server

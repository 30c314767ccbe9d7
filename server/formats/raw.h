// A file with no header, or one that the caller describes.
#pragma once

#include <string>
#include <vector>

#include "server/formats/header.h"
#include "server/model/source.h"

namespace resident::server {

// Validates the dtype and the shape, without a file.
Status CheckRaw(const RawArray& array);

Result<ParsedFile> ParseRaw(FilePtr file, const RawArray& array,
                            const std::string& name = kUnnamedTensor);

}  // namespace resident::server

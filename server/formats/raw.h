// A file with no header, or one that the caller describes.
#pragma once

#include <string>
#include <vector>

#include "server/formats/header.h"

namespace resident::server {

// As resident.v1.RawArray.
struct RawArray {
  std::string dtype;
  std::vector<int64_t> shape;
  uint64_t offset = 0;

  bool operator==(const RawArray&) const = default;
};

// As far as that needs no file.
Status CheckRaw(const RawArray& array);

Result<ParsedFile> ParseRaw(FilePtr file, const RawArray& array,
                            const std::string& name = kUnnamedTensor);

}  // namespace resident::server

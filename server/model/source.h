// Where a dataset's bytes come from.
#pragma once

#include <string>
#include <vector>

#include "common/format.h"
#include "common/text.h"
#include "server/model/location.h"

namespace resident::server {

// As resident.v1.RawArray.
struct RawArray {
  bool operator==(const RawArray&) const = default;

  std::string dtype;
  std::vector<int64_t> shape;
  uint64_t offset = 0;
};

// As resident.v1.Source.
struct Source {
  // A text that differs whenever the same bytes would be read as other tensors.
  std::string Interpretation() const {
    std::string text = Cat(Name(format), " ", raw.dtype, " ", raw.offset);
    for (const int64_t length : raw.shape) text += Cat(" ", length);
    return text;
  }

  bool operator==(const Source&) const = default;

  Location location;
  Format format = Format::kUnspecified;
  RawArray raw;
};

// What can be known of a file's contents without reading them.
struct FileIdentity {
  bool operator==(const FileIdentity&) const = default;

  std::string place;  // Equal for the same file, by any path and whatever it holds.
  std::string state;  // The file's size and timestamps, or its ETag.
};

// A source and the identities of its files, at the time when they were opened.
struct Sighting {
  bool operator==(const Sighting&) const = default;

  Source source;  // With the format and the commit that were found.
  std::vector<FileIdentity> files;
  bool settled = false;  // Any later write is sure to change an identity. See File::IsSettled.
};

}  // namespace resident::server

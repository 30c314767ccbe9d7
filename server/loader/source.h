#pragma once

#include <string>

#include "common/format.h"
#include "server/formats/format.h"
#include "server/sources/location.h"

namespace resident::server {

// As resident.v1.Source.
struct Source {
  Location location;
  Format format = Format::kUnspecified;
  RawArray raw;

  // Differs where the same bytes would give other tensors.
  std::string Interpretation() const {
    std::string text = Cat(Name(format), " ", raw.dtype, " ", raw.offset);
    for (const int64_t length : raw.shape) text += Cat(" ", length);
    return text;
  }

  bool operator==(const Source&) const = default;
};

}  // namespace resident::server

#pragma once

#include "common/format.h"
#include "server/formats/header.h"
#include "server/formats/raw.h"
#include "server/sources/folder.h"

namespace resident::server {

struct ParsedPlace {
  Format format;  // Never unspecified.
  ParsedFiles files;
};

// Opens the files at `place` and reads their headers. `array` is for the format raw, and implies
// it.
Result<ParsedPlace> ParsePlace(Place place, Format format, const RawArray& array = {});

}  // namespace resident::server

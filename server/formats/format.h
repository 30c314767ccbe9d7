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

// Opens the files at `place` and parses their headers. Setting `array` implies the raw format.
Result<ParsedPlace> ParsePlace(Place place, Format format, const RawArray& array = {});

}  // namespace resident::server

#pragma once

#include <string>

#include "server/formats/header.h"

namespace resident::server {

// Reads the JSON of a safetensors header into `parsed`, with offsets from the start of the data and
// in no order. It builds no tree, which for many tensors would take longer than their load.
Status ParseSafetensorsHeader(const std::string& text, ParsedFile& parsed);

// The failure of a file that is safetensors or an index of them, but not a sound one.
Failure Damaged(const File& file, const auto&... problem) {
  return Fail(kSourceMalformed, Quote(file.path()), " is damaged: ", problem...,
              ". Download or save it again.");
}

// The same, for an exception of the JSON parser.
Failure BadJson(const File& file, const std::exception& error);

}  // namespace resident::server

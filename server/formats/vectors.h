// The file formats of vector search. Neither family has a magic number.
#pragma once

#include <string>

#include "server/formats/header.h"

namespace resident::server {

// Parses fbin and its variants, which hold the row count, the row length and the rows. In an ibin
// file of ground truth, as many floats follow the neighbours, and become the tensor "distances".
Result<ParsedFile> ParseBin(FilePtr file, const std::string& dtype);

// Parses fvecs and its variants, in which each row is prefixed with its length.
Result<ParsedFiles> ParseVecs(const FilePtr& file, const std::string& dtype);

}  // namespace resident::server

// The files of vector search. Neither family has a magic number.
#pragma once

#include <string>

#include "server/formats/header.h"

namespace resident::server {

// fbin and its kin: the number of rows, their length, and the rows. In an ibin file of ground
// truth the neighbours are followed by as many floats, which become the tensor "distances".
Result<ParsedFile> ParseBin(FilePtr file, const std::string& dtype);

// fvecs and its kin: each row follows its own length.
Result<ParsedFiles> ParseVecs(const FilePtr& file, const std::string& dtype);

}  // namespace resident::server

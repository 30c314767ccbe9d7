#pragma once

#include <string>

#include "server/sources/file.h"

namespace resident::server {

// A view of part of an archive that is not compressed. Unlike libzip it can be read in any order
// and by many threads, and still have its CRC-32 verified.
FilePtr StoredMember(std::string path, FilePtr archive, uint64_t start, uint64_t size,
                     uint32_t crc);

}  // namespace resident::server

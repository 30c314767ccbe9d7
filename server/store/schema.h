// The catalog's file: its tables, its format's number, and how it is made and checked.
#pragma once

#include <string>

#include "server/store/sqlite.h"

namespace resident::server {

// What a row of `datasets` has in its column `checksum`.
inline constexpr const char* kDatasetChecksum =
    "checksum(name, version, content, sighting, handle_kind, pinned, automatic, declared, durable, "
    "copied, priority, cache_bytes, made, removed)";

// Opens or creates the catalog in `directory`, and keeps other servers out of it. One that is
// damaged or has a newer format is refused, and left as it is.
Result<Database> OpenCatalogFile(const std::string& directory);

}  // namespace resident::server

// The files of a tenant's state directory: their format, and how they are created and checked.
#pragma once

#include <map>
#include <string>

#include "server/store/sqlite.h"

namespace resident::server {

// A catalog keeps the first format until it gets a version floor (see MetadataStore), which a
// server of the first format would overlook. Until then, such a server can still open it.
inline constexpr int64_t kFirstFormat = 1;
inline constexpr int64_t kFormatWithFloors = 2;

inline Status SetFormat(Database& database, int64_t format) {
  return database.Run(Cat("PRAGMA user_version = ", format));
}

// The SQL expression for the column `checksum` of a row of `datasets`.
inline constexpr const char* kDatasetChecksum =
    "checksum(name, version, content, sighting, handle_kind, pinned, automatic, declared, durable, "
    "copied, priority, cache_bytes, made, removed)";

// Opens or creates the catalog in `directory`, and keeps other servers out of it. Fails, and
// changes nothing, if the catalog is damaged, has a newer format, or is missing beside durable
// files.
Result<Database> OpenCatalogFile(const std::string& directory);

// A content's bytes are in a file with its id as the name, and with one of these extensions. The
// catalog records nothing of the last two kinds, and a server that does not know them ignores them.
inline constexpr const char* kDurableFile = ".replica";
inline constexpr const char* kCachedFile = ".cached";
inline constexpr const char* kUnfinishedCachedFile = ".caching";

inline std::string BlobPath(const std::string& directory, const std::string& content_id,
                            const char* extension) {
  return Cat(directory, "/data/", content_id, extension);
}

// The size of each file with that extension, by its content's id.
Result<std::map<std::string, uint64_t>> ListBlobs(const std::string& directory,
                                                  const char* extension);

// Waits until a directory's entries are on the disk. Returns false, with errno, if they may not be.
bool SyncDirectory(const std::string& directory);

}  // namespace resident::server

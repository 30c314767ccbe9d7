// The Hub's description of a repository at one commit.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace resident::server {

struct Snapshot {
  // Returns nothing if `json` is not a commit with a list of at most kMaxEntries files.
  static std::optional<Snapshot> Parse(const std::string& json);

  std::string commit;
  std::map<std::string, std::string> blobs;  // Each path's blob name in the cache, if known.
  uint64_t listing_size = 0;
};

// Whether `text` can name a commit or a blob, and so is safe in a path.
bool IsHash(const std::string& text);

}  // namespace resident::server

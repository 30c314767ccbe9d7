#include "server/sources/hub_listing.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "server/sources/folder.h"

namespace resident::server {
namespace {

constexpr size_t kMaxListingDepth = 64;

// Fills a Snapshot from the Hub's JSON listing. A tree of the JSON would take many times its size.
struct ListingReader {
  bool key(const std::string& key) {
    keys.back() = key.substr(0, 16);  // Longer than every key that is used.
    return true;
  }
  bool string(const std::string& text) {
    const std::string field = absl::StrJoin(keys, "/");
    if (field == "sha") snapshot.commit = text;
    if (field == "siblings//rfilename") path = text;
    if (field == "siblings//lfs/sha256" || (field == "siblings//blobId" && blob.empty()))
      blob = text;
    return true;
  }
  bool start_object(size_t /*size*/) {
    has_files |= keys.size() == 1 && keys[0] == "siblings";
    keys.emplace_back();
    return keys.size() <= kMaxListingDepth;
  }
  bool end_object() {
    keys.pop_back();
    if (keys.size() == 2 && !path.empty()) snapshot.blobs[std::exchange(path, {})] = blob;
    if (keys.size() == 2) blob.clear();
    return snapshot.blobs.size() <= kMaxEntries;
  }
  bool start_array(size_t size) { return start_object(size); }
  bool end_array() { return end_object(); }
  static bool null() { return true; }
  static bool boolean(auto&&...) { return true; }
  static bool number_integer(auto&&...) { return true; }
  static bool number_unsigned(auto&&...) { return true; }
  static bool number_float(auto&&...) { return true; }
  static bool binary(auto&&...) { return true; }
  static bool parse_error(auto&&...) { return false; }

  Snapshot snapshot;
  bool has_files = false;
  std::vector<std::string> keys;  // The current key at each level. An array's key is empty.
  std::string path;
  std::string blob;
};

}  // namespace

std::optional<Snapshot> Snapshot::Parse(const std::string& json) {
  ListingReader reader{.snapshot = {.listing_size = json.size()}};
  if (!nlohmann::json::sax_parse(json, &reader) || !reader.has_files ||
      !IsHash(reader.snapshot.commit)) {
    return std::nullopt;
  }
  return std::move(reader.snapshot);
}

bool IsHash(const std::string& text) {
  return text.size() >= 40 && std::ranges::all_of(text, absl::ascii_isxdigit);
}

}  // namespace resident::server

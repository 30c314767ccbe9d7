// Where a dataset's bytes come from.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/digest.h"
#include "common/format.h"
#include "common/text.h"
#include "server/model/location.h"
#include "server/model/reader.h"

namespace resident::server {

// As resident.v1.RawArray.
struct RawArray {
  bool operator==(const RawArray&) const = default;

  std::string dtype;
  std::vector<int64_t> shape;
  uint64_t offset = 0;
};

// As resident.v1.Source.
struct Source {
  // A text that differs whenever the same bytes would be read as other tensors.
  std::string Interpretation() const {
    std::string text = Cat(Name(format), " ", raw.dtype, " ", raw.offset);
    for (const int64_t length : raw.shape) text += Cat(" ", length);
    return text;
  }

  bool operator==(const Source&) const = default;

  Location location;
  Format format = Format::kUnspecified;
  RawArray raw;
};

// What can be known of a file's contents without reading them.
struct FileIdentity {
  // A local file's place is "DEVICE:INODE", and a remote file's is the fingerprint of its URL.
  bool is_local() const { return place.contains(':'); }

  bool operator==(const FileIdentity&) const = default;

  std::string place;  // Equal for the same file, by any path and whatever it holds.
  std::string state;  // The file's size and timestamps, or its ETag.
};

// As resident.v1.Provenance.
struct Provenance {
  bool operator==(const Provenance&) const = default;

  Reader creator;
  std::string key;
  std::map<std::string, std::string> labels;
};

// A source and the identities of its files, at the time when they were opened. Data that a client
// supplied has only a provenance.
struct Sighting {
  // Whether the bytes come over the network. An hf:// address may lead to a local cache instead.
  bool is_download() const { return !std::ranges::all_of(files, &FileIdentity::is_local); }

  bool operator==(const Sighting&) const = default;

  Source source;  // With the format and the commit that were found.
  std::vector<FileIdentity> files;
  bool settled = false;  // Any later write is sure to change an identity. See File::IsSettled.
  std::optional<Provenance> provenance;
};

// The key by which other nodes would know a source's files. It is empty unless it is sure to mean
// the same bytes on every node, as a URL with its ETag does.
inline std::string OriginOf(const Sighting& sighting) {
  if (!sighting.source.location.is_url() || !sighting.settled || sighting.files.empty()) return "";
  std::string text = sighting.source.Interpretation();
  for (const FileIdentity& file : sighting.files) text += Cat(" ", file.place, " ", file.state);
  return Fingerprint(text);
}

}  // namespace resident::server

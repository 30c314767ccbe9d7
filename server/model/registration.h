#pragma once

#include <memory>
#include <set>
#include <string>
#include <utility>

#include "common/handle_kind.h"
#include "server/base/clock.h"
#include "server/model/content.h"
#include "server/model/source.h"

namespace resident::server {

// As in resident.v1.Dataset.
struct DatasetOptions {
  bool operator==(const DatasetOptions&) const = default;

  HandleKind handle_kind = HandleKind::kUnspecified;
  bool pinned = false;
  bool automatic = false;
  bool declared = false;
  bool durable = false;
  bool copied = false;
  int32_t priority = 0;
  uint64_t cache_bytes = 0;
};

// A device's id and a handle kind. Unlike a Placement it outlasts the server.
using StoredPlacement = std::pair<std::string, HandleKind>;

// What the server stores of a name.
struct Registration {
  // A client wrote the data, so the server can load it again only if it is durable.
  bool has_no_source() const { return sighting.source.location.shown.empty(); }
  bool operator==(const Registration&) const = default;

  VersionPtr version;  // The current version.
  Sighting sighting;   // The files that held it when they were last opened.
  DatasetOptions options;
  Stamp made = 0;  // When the name got this version, on the node that owns the name.
  std::set<StoredPlacement> pinned_on;  // Where a pinned dataset is loaded after a restart.
};

}  // namespace resident::server

#pragma once

#include <memory>
#include <vector>

#include "common/error.h"
#include "server/device/device.h"
#include "server/model/placement.h"
#include "server/model/registration.h"

namespace resident::server {

// A name as it was at one time. A change to the name makes a new Dataset.
struct Dataset : Registration {
  // The version with that number, or the current one for zero. Fails with VERSION_NOT_FOUND.
  Result<VersionPtr> FindVersion(uint64_t number) const {
    if (number == 0 || number == version->number) return version;
    for (const auto& weak : earlier) {
      VersionPtr old = weak.lock();
      if (old && old->number == number && !old->content->has_unknown_layout()) return old;
    }
    return Fail(kVersionNotFound, Quote(version->name), " has no version ", number,
                ". The current one is ", version->number,
                ", and earlier ones go with their last reader.");
  }

  // The name goes when its content's last replica does.
  bool is_transient() const { return options.automatic && !options.durable; }

  // This node has a file of the data, or a URL that was given to this node.
  bool is_loadable() const { return !options.copied && (options.durable || !has_no_source()); }

  // The server loads it again at its start, in the places that `pinned_on` lists.
  bool is_reloaded_at_start() const { return options.pinned && !options.declared && is_loadable(); }

  std::vector<std::weak_ptr<const Version>> earlier;  // Each lasts as long as its leases.
  std::vector<Placement> preloaded;  // Where the configuration file keeps it resident.
};

using DatasetPtr = std::shared_ptr<const Dataset>;

inline StoredPlacement ToStored(const Placement& placement) {
  return {placement.device->id().text, placement.kind};
}

}  // namespace resident::server

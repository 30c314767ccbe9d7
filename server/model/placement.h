#pragma once

#include <cstdint>

#include "common/handle_kind.h"

namespace resident::server {

class Device;

// Where a replica is, and how it is handed out.
struct Placement {
  bool is_cache() const { return cache_bytes > 0; }
  bool operator==(const Placement&) const = default;

  Device* device;
  HandleKind kind;
  uint64_t cache_bytes = 0;  // The size of a paged dataset's cache, or zero for a whole copy.
};

}  // namespace resident::server

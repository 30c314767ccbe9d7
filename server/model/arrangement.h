#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/model/layout.h"
#include "server/model/placement.h"

namespace resident::server {

// Where a content's bytes lie in one replica. An offset is in the canonical layout, and a position
// is in the replica's memory. The default is the canonical layout itself.
struct Arrangement {
  // The bytes from `offset` up to the next extent's offset lie at `position`, in one part.
  struct Extent {
    bool operator==(const Extent&) const = default;

    uint64_t offset;
    uint64_t position;
  };

  // A canonical range that lies in one place.
  struct Run : ByteRange {
    uint64_t position;
  };

  bool is_canonical() const { return extents.empty(); }
  bool operator==(const Arrangement&) const = default;

  uint64_t PositionOf(uint64_t offset) const;
  std::vector<Run> RunsOf(const ByteRange& range) const;

  std::vector<Extent> extents;  // Sorted by offset, from zero.
  uint64_t footprint = 0;       // The size of the memory, unless the layout is canonical.
  std::string audience;         // Who may see the other bytes in that memory, as in ReplicaSpec.
};

// The arrangement that a request needs, or nothing if any will do.
using WantedArrangement = std::optional<Arrangement>;

inline WantedArrangement ArrangementFor(const Placement& placement, bool may_borrow) {
  return may_borrow && placement.can_share() ? std::nullopt : std::optional(Arrangement());
}

}  // namespace resident::server

#pragma once

#include <algorithm>
#include <tuple>
#include <vector>

#include "server/cluster/peers.h"

namespace resident::server {

// The version that a name has in the cluster: the one that was made last. A copy does not count if
// any node has removed the name since that version was made. Of equal holdings it returns the last,
// and null if there is none.
inline const Holding* LatestHolding(const std::vector<Holding>& holdings) {
  Stamp removed = 0;
  for (const Holding& holding : holdings) removed = std::max(removed, holding.removed);

  const auto order = [](const Holding& holding) { return std::tie(holding.made, holding.content); };
  const Holding* latest = nullptr;
  for (const Holding& holding : holdings) {
    if (holding.content.empty() || (holding.copied && holding.made <= removed)) continue;
    if (!latest || order(holding) >= order(*latest)) latest = &holding;
  }
  return latest;
}

}  // namespace resident::server

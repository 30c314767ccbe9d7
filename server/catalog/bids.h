#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "server/catalog/peers.h"

namespace resident::server {

// What this node is about to read from its origin or have built, so that others wait for it and do
// not do the same. A node bids, asks the others, and goes ahead if none has an earlier bid. It is
// no lock: nodes that cannot see each other both go ahead, which costs only time. Thread-safe.
class Bids {
 public:
  // The stamp of a bid that has gone ahead, which is earlier on any clock.
  static constexpr Stamp kWon = 1;

  // It stands until the result is destroyed.
  std::shared_ptr<const Stamp> Place(const Query& query, Stamp stamp);

  // Zero if there is none.
  Stamp Earliest(const Query& query) const;

 private:
  mutable std::mutex mutex_;
  std::multimap<std::string, Stamp> standing_;
};

}  // namespace resident::server

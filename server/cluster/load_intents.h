#pragma once

#include <map>
#include <memory>
#include <string>

#include "server/base/mutex.h"
#include "server/cluster/peers.h"

namespace resident::server {

// A node's timestamped intent to load something. It stands until its last reference goes.
using Bid = std::shared_ptr<const Stamp>;

// What this node is about to read from its origin or to have built, so that other nodes wait for it
// instead of doing the same. A node places a bid, asks the others, and goes ahead if none has an
// earlier bid. That is no lock: nodes that cannot reach each other both go ahead, which costs only
// time. It must outlive its bids. Thread-safe.
class LoadIntents {
 public:
  // The stamp of a bid that has gone ahead. It is earlier than any time on any node's clock.
  static constexpr Stamp kWon = 1;

  Bid Place(const PeerQuery& query, Stamp stamp);

  // The stamp of the earliest bid for what the query asks about, or zero if there is none.
  Stamp Earliest(const PeerQuery& query) const;

 private:
  mutable Mutex mutex_;
  std::multimap<std::string, Stamp> bids_ GUARDED_BY(mutex_);
};

}  // namespace resident::server

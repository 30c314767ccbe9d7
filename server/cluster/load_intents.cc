#include "server/cluster/load_intents.h"

namespace resident::server {
namespace {

// An origin comes first, because nodes may know the same one by different names and content ids.
std::string BidKeyOf(const PeerQuery& query) {
  if (!query.origin.empty()) return Cat(query.tenant, "/origin/", query.origin);
  if (query.key.empty()) return Cat(query.tenant, "/content/", query.content);
  return Cat(query.tenant, "/key/", query.name, "/", query.key);
}

}  // namespace

Bid LoadIntents::Place(const PeerQuery& query, Stamp stamp) {
  const MutexLock lock(mutex_);
  const auto placed = bids_.emplace(BidKeyOf(query), stamp);
  return {&placed->second, [this, placed](const Stamp*) {
            const MutexLock withdrawing(mutex_);
            bids_.erase(placed);
          }};
}

Stamp LoadIntents::Earliest(const PeerQuery& query) const {
  const MutexLock lock(mutex_);
  Stamp earliest = 0;
  for (auto [bid, end] = bids_.equal_range(BidKeyOf(query)); bid != end; ++bid) {
    if (earliest == 0 || bid->second < earliest) earliest = bid->second;
  }
  return earliest;
}

}  // namespace resident::server

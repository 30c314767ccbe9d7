#include "server/catalog/bids.h"

namespace resident::server {
namespace {

// Nodes have the same origin under different names and contents.
std::string SubjectOf(const Query& query) {
  if (!query.origin.empty()) return Cat(query.tenant, "/origin/", query.origin);
  if (query.key.empty()) return Cat(query.tenant, "/content/", query.content);
  return Cat(query.tenant, "/key/", query.name, "/", query.key);
}

}  // namespace

std::shared_ptr<const Stamp> Bids::Place(const Query& query, Stamp stamp) {
  const std::scoped_lock lock(mutex_);
  const auto placed = standing_.emplace(SubjectOf(query), stamp);
  return {&placed->second, [this, placed](const Stamp*) {
            const std::scoped_lock withdrawing(mutex_);
            standing_.erase(placed);
          }};
}

Stamp Bids::Earliest(const Query& query) const {
  const std::scoped_lock lock(mutex_);
  Stamp earliest = 0;
  for (auto [bid, end] = standing_.equal_range(SubjectOf(query)); bid != end; ++bid) {
    if (earliest == 0 || bid->second < earliest) earliest = bid->second;
  }
  return earliest;
}

}  // namespace resident::server

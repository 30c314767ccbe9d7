#include "server/catalog/promises.h"

#include <algorithm>

namespace resident::server {

uint64_t Promises::OwedTo(const std::string& tenant) const {
  uint64_t sum = 0;
  for (const auto& [id, promise] : open_) sum += promise.tenant == tenant ? promise.at_most : 0;
  return std::min(sum, owed_);
}

Promises::Id Promises::Make(const std::string& tenant, uint64_t bytes, Time expiry,
                            Foreign foreign) {
  open_[++last_id_] = {bytes, expiry, tenant};
  owed_ += bytes;
  foreign_ = foreign.most;
  return last_id_;
}

void Promises::Revoke(Id id) {
  open_.erase(id);
  Balance();
}

void Promises::Observe(Foreign foreign, Time now) {
  if (foreign.least > foreign_) owed_ -= std::min(owed_, foreign.least - foreign_);
  foreign_ = std::clamp(foreign_, foreign.least, foreign.most);
  std::erase_if(open_, [&](const auto& entry) { return entry.second.expiry <= now; });
  Balance();
}

// No promise is owed more than all are, and all are owed no more than the sum of each.
void Promises::Balance() {
  uint64_t sum = 0;
  for (auto& [id, promise] : open_) sum += promise.at_most = std::min(promise.at_most, owed_);
  owed_ = std::min(owed_, sum);
  if (owed_ == 0) open_.clear();
}

}  // namespace resident::server

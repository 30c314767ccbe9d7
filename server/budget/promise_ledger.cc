#include "server/budget/promise_ledger.h"

#include <algorithm>

namespace resident::server {

uint64_t PromiseLedger::OwedTo(const std::string& tenant, bool with_bounded) const {
  uint64_t sum = 0;
  for (const auto& [id, entry] : entries_) {
    if (entry.tenant == tenant || (with_bounded && entry.is_bounded)) sum += entry.bytes;
  }
  return std::min(sum, owed_);
}

// A revocable promise belongs to a lease, and leases are limited. The others are bounded by merging
// those that one tenant gets within a second.
PromiseLedger::Id PromiseLedger::Add(const Entry& entry, ForeignUse foreign) {
  owed_ += entry.bytes;
  foreign_ = foreign.most;
  for (auto& [id, other] : entries_) {
    if (entry.revocable || other.revocable || other.tenant != entry.tenant) continue;
    if (other.expiry + std::chrono::seconds(1) < entry.expiry) continue;
    other.bytes += entry.bytes;
    return id;
  }
  entries_.emplace(++last_id_, entry);
  return last_id_;
}

void PromiseLedger::Revoke(Id id) {
  entries_.erase(id);
  Balance();
}

void PromiseLedger::Observe(ForeignUse foreign, Time now) {
  if (foreign.least > foreign_) owed_ -= std::min(owed_, foreign.least - foreign_);
  foreign_ = std::clamp(foreign_, foreign.least, foreign.most);
  std::erase_if(entries_, [&](const auto& entry) { return entry.second.expiry <= now; });
  Balance();
}

// No promise is owed more than the total, and the total is no more than the sum of the promises.
void PromiseLedger::Balance() {
  uint64_t sum = 0;
  for (auto& [id, entry] : entries_) sum += entry.bytes = std::min(entry.bytes, owed_);
  owed_ = std::min(owed_, sum);
  if (owed_ == 0) entries_.clear();
}

}  // namespace resident::server

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "common/error.h"
#include "common/owned.h"

namespace resident::server {

// A limit on the sum of some amounts, such as bytes. A charge counts until it is destroyed, and may
// outlive its quota. Copies share one sum. Thread-safe.
class Quota {
 public:
  using Charge = Owned<uint64_t>;

  explicit Quota(uint64_t limit) : limit_(limit) {}

  // Returns nothing if `amount` would take the sum past the limit.
  std::optional<Charge> TryCharge(uint64_t amount) {
    uint64_t used = *used_;
    do {
      if (used > limit_ || amount > limit_ - used) return std::nullopt;
    } while (!used_->compare_exchange_weak(used, used + amount));
    return ChargeFor(amount);
  }

  // Charges for something that exists already, even past the limit.
  Charge ForceCharge(uint64_t amount) {
    *used_ += amount;
    return ChargeFor(amount);
  }

  uint64_t used() const { return *used_; }
  uint64_t limit() const { return limit_; }

 private:
  Charge ChargeFor(uint64_t amount) const {
    return {amount, [used = used_](uint64_t charged) { *used -= charged; }};
  }

  const uint64_t limit_;
  const std::shared_ptr<std::atomic<uint64_t>> used_ = std::make_shared<std::atomic<uint64_t>>();
};

// Admits a number of calls, streams or the like at once, and refuses the rest. Thread-safe.
class ConcurrencyLimiter {
 public:
  using Permit = Quota::Charge;

  // `noun` is what the error message calls the things that are counted.
  ConcurrencyLimiter(uint32_t limit, const char* noun) : quota_(limit), noun_(noun) {}

  // Fails with TOO_MANY_REQUESTS.
  Result<Permit> Enter() {
    if (std::optional<Permit> permit = quota_.TryCharge(1)) return *std::move(permit);
    return Fail(kTooManyRequests, "the limit of ", Count(quota_.limit(), noun_),
                " is reached. Try again when some have ended.");
  }

 private:
  Quota quota_;
  const char* const noun_;
};

}  // namespace resident::server

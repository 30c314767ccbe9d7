#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "server/base/clock.h"

namespace resident::server {

// The memory of one device that callers were promised and have yet to allocate. The driver does not
// say who allocates, least of all across containers, so any growth in what other processes use
// counts toward all the promises together. Not thread-safe.
class PromiseLedger {
 public:
  using Id = uint64_t;

  // What other processes use. It is a range while the server is allocating or freeing its own.
  struct ForeignUse {
    uint64_t least;
    uint64_t most;
  };

  struct Entry {
    std::string tenant;
    bool is_bounded;  // The tenant is the operator, or has a quota.
    uint64_t bytes;   // The most that is still owed for this promise.
    Time expiry;
    bool revocable;
  };

  uint64_t owed() const { return owed_; }

  // The most that is owed to `tenant` and, if `with_bounded`, to every bounded tenant.
  uint64_t OwedTo(const std::string& tenant, bool with_bounded) const;

  // Records a promise. Call Observe just before, with the same `foreign`.
  Id Add(const Entry& entry, ForeignUse foreign);

  void Revoke(Id id);

  // Counts any growth in other processes' use toward the promises, and drops the expired ones.
  void Observe(ForeignUse foreign, Time now);

 private:
  void Balance();

  std::map<Id, Entry> entries_;
  Id last_id_ = 0;
  uint64_t owed_ = 0;
  uint64_t foreign_ = 0;
};

}  // namespace resident::server

#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "server/catalog/patience.h"

namespace resident::server {

// The memory of one device that callers were promised and have yet to allocate. Nothing says who
// allocates, least of all across containers, so any growth in what other processes use counts
// toward all the promises together. Not thread-safe.
class Promises {
 public:
  using Id = uint64_t;

  // What other processes use. It is a range while the server's own memory comes and goes.
  struct Foreign {
    uint64_t least;
    uint64_t most;
  };

  uint64_t owed() const { return owed_; }
  uint64_t OwedTo(const std::string& tenant) const;  // At most.

  // Observe must come just before, with the same `foreign`.
  Id Make(const std::string& tenant, uint64_t bytes, Time expiry, Foreign foreign);
  void Revoke(Id id);
  void Observe(Foreign foreign, Time now);

 private:
  struct Promise {
    uint64_t at_most;  // Of what is owed.
    Time expiry;
    std::string tenant;
  };

  void Balance();

  std::map<Id, Promise> open_;
  Id last_id_ = 0;
  uint64_t owed_ = 0;
  uint64_t foreign_ = 0;
};

}  // namespace resident::server

#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <string>

#include "server/loader/load_state.h"

namespace resident::server {

// What a request wants of a device, in bytes.
struct Need {
  uint64_t free_bytes() const { return footprint + reserved + spare; }

  uint64_t footprint = 0;  // Of a replica. Only this counts against the budget.
  uint64_t reserved = 0;   // For the caller's own use.
  uint64_t spare = 0;      // To be free afterwards, for whoever takes it.
  uint64_t margin = 0;     // What the driver and a new context may take besides.
  bool margin_is_sure = false;
  std::string tenant;
  std::optional<uint64_t> quota;  // That tenant's.
};

// One tenant's requests for one device's memory, in the order in which they get it: by priority,
// and then as they came. One that has been overtaken often goes first, so none starves. Not
// thread-safe.
class Line {
 public:
  static constexpr int kMaxOvertaken = 8;

  struct Request {
    Need need;
    const LoadState& errand;
    bool blocked = false;  // It has found too little room, and waits.
    int overtaken = 0;
  };
  using Place = std::list<Request>::iterator;

  Place Join(const Need& need, const LoadState& errand);
  void Leave(Place place, bool served);

  struct Ahead {
    size_t count = 0;
    size_t blocked = 0;
    Need need;
  };
  Ahead AheadOf(Place place) const;

  size_t blocked() const;

 private:
  std::list<Request> requests_;  // As they came.
};

}  // namespace resident::server

// What a client asks of a lease, and what it is told of one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/base/clock.h"
#include "server/model/content.h"
#include "server/model/placement.h"
#include "server/model/receipt.h"

namespace resident::server {

// As in AcquireRequest.
struct LeaseTerms {
  std::optional<std::string> lifeline;
  std::optional<Duration> ttl;
  std::string request_id;
  Reader reader;
};

struct Grant {
  struct Segment {
    std::string handle;  // A ticket, or a cuda-ipc handle.
    uint64_t size;
    bool borrowed;  // A loader must not write it.
  };

  LeaseId id;
  VersionPtr version;
  Placement placement;
  std::optional<Duration> ttl;  // Nothing for a lease that is tied to a lifeline.
  std::vector<Segment> segments;
  bool loader = false;
  std::optional<Receipt> receipt;  // Nothing for a loader, for cuda-ipc memory and for a cache.
  bool complete = true;            // An early reader must not get the receipt before this is true.
  Arrangement arrangement;
};

}  // namespace resident::server

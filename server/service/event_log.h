#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/device_id.h"
#include "server/base/clock.h"
#include "server/base/mutex.h"
#include "server/model/reader.h"

namespace resident::server {

// As resident.v1.Event.
struct Event {
  enum class Kind {
    kLoaded = 1,
    kLoadFailed,
    kShared,
    kSuspended,
    kAdopted,
    kDemoted,
    kEvicted,
    kRemoved
  };

  Kind kind;
  std::string tenant;
  std::string dataset;
  DeviceId device;
  uint64_t size = 0;
  Requester requester;
  std::string cause;
  std::string cache;
  std::string error;
  Stamp time = 0;
};

// The latest events, for each tenant and for the operator, who gets them all. Acquires are
// frequent, so their events have a limit of their own and displace no others. Thread-safe.
class EventLog {
 public:
  static constexpr size_t kCapacity = 2048;

  // Gives the event its time.
  void Add(Event event);

  // The viewer's events after `time`, oldest first. A tenant is not told of another's request.
  std::vector<Event> After(const std::string& viewer, Stamp time, size_t limit) const;

 private:
  using Queue = std::deque<std::shared_ptr<const Event>>;

  mutable Mutex mutex_;
  std::map<std::string, std::array<Queue, 2>> queues_ GUARDED_BY(mutex_);  // By viewer.
  Stamp latest_ GUARDED_BY(mutex_) = 0;
};

}  // namespace resident::server

#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "common/device_id.h"

namespace resident::server {

// A load has ended, a replica was handed back, or a resident one was freed.
struct ReplicaEvent {
  enum class Kind {
    kLoaded,
    kFailed,
    kAbandoned,
    kAdopted,
    kIdle,
    kEvicted,
    kReclaimed,
    kUnnamed,
    kDamaged,
    kDuplicate
  };

  bool ends_a_load() const { return kind <= Kind::kAbandoned; }

  Kind kind;
  std::string owner;
  std::string name;  // The one that it was loaded for.
  DeviceId device;
  uint64_t size;
  std::chrono::duration<double> age;  // Since its load began.
};

// In the order of the kinds. They are public, as values in metrics and the log.
inline constexpr std::array<std::string_view, 10> kReplicaEventNames = {
    "loaded",  "failed",    "abandoned", "adopted", "idle",
    "evicted", "reclaimed", "unnamed",   "damaged", "duplicate"};

inline std::string_view Name(ReplicaEvent::Kind kind) {
  return kReplicaEventNames[std::to_underlying(kind)];
}

// It is called on any thread, and outside the lock of Replicas.
using ReplicaListener = std::function<void(const ReplicaEvent&)>;

}  // namespace resident::server

#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "common/device_id.h"
#include "server/model/reader.h"

namespace resident::server {

// A load has ended, a reader has handed a replica back, or a replica has been freed.
struct ReplicaEvent {
  enum class Kind {
    kLoaded,
    kFailed,
    kAbandoned,  // The load's caller or writer left, and the load was ended.
    kAdopted,
    kIdle,
    kEvicted,    // An Evict call asked for it.
    kReclaimed,  // Another request needed the memory, or the tenant was at a limit.
    kUnnamed,
    kDamaged,
    kDuplicate,
  };

  bool ends_a_load() const { return kind <= Kind::kAbandoned; }
  bool frees_the_replica() const { return kind != Kind::kLoaded && kind != Kind::kAdopted; }

  Kind kind;
  std::string owner;
  std::string name;  // The name that the replica was loaded for.
  std::string content_id;
  DeviceId device;
  uint64_t size;
  std::chrono::duration<double> age;  // The time since its load began.
  std::shared_ptr<const Reader> loaded_for;
  std::optional<Requester> displaced_by;  // The request that needed the memory.
  std::string error;                      // Why the load failed.
};

// The kinds' names, in their order. They are public, as values in metrics and the log.
inline constexpr std::array<std::string_view, 10> kReplicaEventNames = {
    "loaded",  "failed",    "abandoned", "adopted", "idle",
    "evicted", "reclaimed", "unnamed",   "damaged", "duplicate"};

inline std::string_view Name(ReplicaEvent::Kind kind) {
  return kReplicaEventNames[std::to_underlying(kind)];
}

// A listener is called on any thread, with no Mutex held.
using ReplicaListener = std::function<void(const ReplicaEvent&)>;

}  // namespace resident::server

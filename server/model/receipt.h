#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/device_id.h"
#include "common/handle_kind.h"
#include "server/model/arrangement.h"
#include "server/model/ids.h"
#include "server/model/reader.h"

namespace resident::server {

// All that a later server must know of a lease to take it back. The reader carries it, so an
// Acquire writes nothing to disk, and a reader may stay away for any number of restarts.
struct Receipt {
  // A Part of the replica.
  struct Part {
    std::string id;
    std::string origin;
    uint64_t size = 0;
    uint64_t footprint = 0;     // The sum of the segments' sizes.
    uint64_t segment_size = 0;  // Only the last segment on each device may be smaller.
    std::string identity;       // See DeviceBuffer::Identity.
  };

  LeaseId lease;
  std::string request_id;
  Reader reader;
  std::string owner;  // The tenant whose dataset it is.
  std::string name;
  uint64_t version = 0;
  std::string content;
  uint64_t size = 0;
  std::string replica;
  DeviceId device;
  HandleKind kind = HandleKind::kUnspecified;
  uint64_t gpu_bytes = 0;  // As in Placement.
  std::string audience;    // As in ReplicaSpec.
  std::vector<Part> parts;
  Arrangement arrangement;
};

}  // namespace resident::server

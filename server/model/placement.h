#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/handle_kind.h"

namespace resident::server {

class Device;

// Where a replica is, and how it is handed out.
struct Placement {
  bool is_cache() const { return cache_bytes > 0; }
  bool is_spilled() const { return spill_device != nullptr; }

  // Whether the replica may have memory in common with others. cuda-ipc memory is writable.
  bool can_share() const { return kind != HandleKind::kCudaIpc && !is_cache() && !is_spilled(); }

  bool operator==(const Placement&) const = default;

  // The devices whose memory the replica takes.
  std::vector<const Device*> devices() const {
    if (is_spilled()) return {device, spill_device};
    return {device};
  }

  // How much of the replica's `footprint` is on a device.
  uint64_t BytesOn(const Device* other, uint64_t footprint) const {
    const uint64_t own = is_spilled() ? std::min(gpu_bytes, footprint) : footprint;
    if (other == device) return own;
    return other == spill_device ? footprint - own : 0;
  }

  Device* device;
  HandleKind kind;
  uint64_t cache_bytes = 0;  // The size of a paged dataset's cache, or zero for a whole copy.

  // A spilled replica has its first `gpu_bytes` on `device`, and the rest in the host cache.
  uint64_t gpu_bytes = 0;
  Device* spill_device = nullptr;
};

}  // namespace resident::server

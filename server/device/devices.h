#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/device/device.h"
#include "server/model/placement.h"

namespace resident::server {

// The server's devices. It also decides which device a request refers to. Thread-safe.
class Devices {
 public:
  Devices(std::vector<std::unique_ptr<Device>> gpus, std::unique_ptr<Device> host,
          std::unique_ptr<Device> host_cache = nullptr);

  // Returns the GPUs, followed by the host.
  const std::vector<std::unique_ptr<Device>>& all() const { return all_; }
  size_t gpu_count() const { return all_.size() - 1; }

  // Null without a GPU. It is not one of `all`, since no reader maps it.
  Device* host_cache() const { return host_cache_.get(); }

  // Returns the id of the Nth GPU for "cuda:N" and of the host for "cpu". Any other name is
  // returned unchanged.
  Result<DeviceId> Resolve(const std::string& name) const;

  // It finds the host cache too.
  Result<Device*> Find(const DeviceId& id) const;

  // Chooses the device and the handle kind where a request omits them, as AcquireRequest describes.
  // `preferred` is the dataset's default handle kind.
  Result<Placement> Place(const DeviceId& id, HandleKind kind, HandleKind preferred = {}) const;

  // The same for a request that a lease backs, which may also be for the host cache.
  Result<Placement> PlaceForLease(const DeviceId& id, HandleKind kind) const;

  // Changes a placement so that at most `gpu_bytes` of `size` are on its GPU, but at least one unit
  // of allocation. It stays as it is for zero, for data that fits, and on the host.
  Placement Spill(Placement placement, uint64_t gpu_bytes, uint64_t size) const;

  // Returns the placements for a Register request, whose device may also be "all".
  Result<std::vector<Placement>> PlaceAll(const DeviceId& id, HandleKind kind) const;

 private:
  Result<Device*> Default(HandleKind kind) const;
  std::string ListIds() const;

  std::vector<std::unique_ptr<Device>> all_;
  std::unique_ptr<Device> host_cache_;
};

}  // namespace resident::server

#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "server/device/device.h"
#include "server/model/placement.h"

namespace resident::server {

// The server's devices, and which of them a request means. Thread-safe.
class Devices {
 public:
  Devices(std::vector<std::unique_ptr<Device>> gpus, std::unique_ptr<Device> host);

  // The GPUs, and then the host.
  const std::vector<std::unique_ptr<Device>>& all() const { return all_; }
  size_t gpu_count() const { return all_.size() - 1; }

  // "cuda:N" is the Nth GPU, and "cpu" the host. Any other name is an id already.
  Result<DeviceId> Resolve(const std::string& name) const;

  Result<Device*> Find(const DeviceId& id) const;

  // Fills in what a request leaves out, as AcquireRequest describes. `usual` is the dataset's
  // default kind.
  Result<Placement> Place(const DeviceId& id, HandleKind kind, HandleKind usual = {}) const;

  // The same for Register, which also takes "all".
  Result<std::vector<Placement>> PlaceAll(const DeviceId& id, HandleKind kind) const;

 private:
  Result<Device*> Default(HandleKind kind) const;
  std::string Choices() const;

  std::vector<std::unique_ptr<Device>> all_;
};

}  // namespace resident::server

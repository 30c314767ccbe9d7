#include "server/device/devices.h"

namespace resident::server {
namespace {

bool SupportsKind(const Device& device, HandleKind kind) {
  return kind != HandleKind::kUnspecified && device.is_host() == (kind == HandleKind::kHost);
}

}  // namespace

Devices::Devices(std::vector<std::unique_ptr<Device>> gpus, std::unique_ptr<Device> host,
                 std::unique_ptr<Device> host_cache)
    : all_(std::move(gpus)), host_cache_(std::move(host_cache)) {
  all_.push_back(std::move(host));
}

Result<DeviceId> Devices::Resolve(const std::string& name) const {
  if (!name.starts_with("cuda:")) return name == "cpu" ? HostId() : DeviceId{name};
  for (size_t gpu = 0; gpu < gpu_count(); ++gpu) {
    if (name == Cat("cuda:", gpu)) return all_[gpu]->id();
  }
  return Fail(kDeviceNotFound, "the server has ", Count(gpu_count(), "GPU"), ", so ",
              Printable(name), " does not exist.");
}

Result<Device*> Devices::Find(const DeviceId& id) const {
  if (host_cache_ && id == HostCacheId()) return host_cache();
  for (const auto& device : all_) {
    if (device->id() == id) return device.get();
  }
  return Fail(kDeviceNotFound, "the server has no device ", Quote(id.text), ". Use ", ListIds(),
              ", or start a server that can see that device.");
}

Result<Placement> Devices::Place(const DeviceId& id, HandleKind kind, HandleKind preferred) const {
  const bool unspecified = kind == HandleKind::kUnspecified;
  ASSIGN_OR_RETURN(Device* const device,
                   id.text.empty() ? Default(unspecified ? preferred : kind) : Find(id));
  if (device->is_host_cache()) {
    return Fail(kInvalidArgument,
                "data goes to the host cache only when its reader suspends it. Use ", ListIds(),
                ".");
  }
  if (unspecified) {
    const HandleKind fallback = device->is_host() ? HandleKind::kHost : HandleKind::kCudaVmm;
    return Placement{device, SupportsKind(*device, preferred) ? preferred : fallback};
  }
  if (!SupportsKind(*device, kind)) {
    return Fail(kInvalidArgument, "the device ", device->id().text, " has no ", Name(kind),
                " handles. Leave the kind out, or use another device.");
  }
  return Placement{device, kind};
}

Result<Placement> Devices::PlaceForLease(const DeviceId& id, HandleKind kind) const {
  if (host_cache_ && id == HostCacheId()) return Placement{host_cache(), HandleKind::kCudaVmm};
  return Place(id, kind);
}

Placement Devices::Spill(Placement placement, uint64_t gpu_bytes, uint64_t size) const {
  const Device& device = *placement.device;
  if (gpu_bytes == 0 || device.is_host()) return placement;
  const uint64_t unit = device.overhead().granularity;
  const uint64_t on_gpu = std::max(unit, gpu_bytes - (gpu_bytes % unit));
  if (on_gpu >= size) return placement;
  placement.gpu_bytes = on_gpu;
  placement.spill_device = host_cache();
  return placement;
}

Result<std::vector<Placement>> Devices::PlaceAll(const DeviceId& id, HandleKind kind) const {
  std::vector<DeviceId> ids;
  if (id.text != "all") {
    ids = {id};
  } else if (gpu_count() == 0 || kind == HandleKind::kHost) {
    ids = {HostId()};
  } else {
    for (size_t gpu = 0; gpu < gpu_count(); ++gpu) ids.push_back(all_[gpu]->id());
  }
  std::vector<Placement> placements;
  for (const DeviceId& one : ids) {
    ASSIGN_OR_RETURN(const Placement placement, Place(one, kind));
    placements.push_back(placement);
  }
  return placements;
}

Result<Device*> Devices::Default(HandleKind kind) const {
  if (kind == HandleKind::kHost) return all_.back().get();
  if (gpu_count() <= 1) return all_.front().get();
  return Fail(kDeviceAmbiguous, "the server has several GPUs. Name a device: ", ListIds(), ".");
}

std::string Devices::ListIds() const {
  std::string ids;
  for (const auto& device : all_) ids += Cat(ids.empty() ? "" : " or ", device->id().text);
  return ids;
}

}  // namespace resident::server

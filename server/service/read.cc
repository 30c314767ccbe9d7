#include "server/service/read.h"

#include <unistd.h>

#include <algorithm>

#include "server/service/make_resident.h"
#include "server/service/resolve_name.h"

namespace resident::server {
namespace {

Result<ByteRange> RangeOf(const Version& version, const std::optional<std::string>& name) {
  const Layout& layout = version.content->layout();
  if (!name) return ByteRange{0, layout.size};
  const auto tensor = std::ranges::find(layout.tensors, *name, &Tensor::name);
  if (tensor != layout.tensors.end()) return ByteRange{tensor->offset, tensor->size};
  return Fail(kTensorNotFound, Quote(version.name), " has no tensor ", Quote(*name),
              ". `resident show` lists those that it has.");
}

}  // namespace

Status ReadBytes(TenantService& service, const ReadCommand& command, const DeviceBuffer::Sink& sink,
                 const CancellationToken& token) {
  ASSIGN_OR_RETURN(const DatasetPtr dataset, ResolveName(service, command.name));
  ASSIGN_OR_RETURN(const VersionPtr version, dataset->FindVersion(command.version));
  RETURN_IF_ERROR(RangeOf(*version, command.tensor));  // A wrong name should not cause a load.

  ReplicaQuery query{.name = command.name,
                     .version = command.version,
                     .device = command.device,
                     .local = true,
                     .may_borrow = true};
  for (const ReplicaReport& replica : service.node.replicas.Report(*version->content)) {
    const Placement& placement = replica.placement;
    if (placement.is_cache() || placement.device->is_host_cache()) continue;
    if (placement.is_spilled() && replica.owner != service.tenant.name) continue;
    if (!command.device.text.empty() && command.device != placement.device->id()) continue;
    query.device = placement.device->id();
    query.kind = placement.kind;
    query.gpu_bytes = placement.gpu_bytes;
    break;
  }
  RequestState request({}, token);
  ASSIGN_OR_RETURN(const ResidentVersion resident, MakeResident(service, query, request));
  ShowServerAsReader(resident.replica, service.tenant);
  ASSIGN_OR_RETURN(const ByteRange range, RangeOf(*resident.version, command.tensor));
  return resident.replica.View().memory->Read(range.offset, range.size, sink);
}

void ShowServerAsReader(const ReplicaRef& replica, const Tenant& tenant) {
  replica.SetHolder({{.tenant = tenant.name}, {static_cast<uint32_t>(getpid()), "residentd"}});
}

}  // namespace resident::server

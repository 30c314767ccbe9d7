#include "server/service/evict.h"

namespace resident::server {

Result<uint64_t> Evict(TenantService& service, const std::string& name, const DeviceId& device,
                       HandleKind kind, bool force) {
  NodeState& node = service.node;
  RETURN_IF_ERROR(service.CheckMayEvict(name));
  ASSIGN_OR_RETURN(const Device* only, device.text.empty() ? nullptr : node.devices.Find(device));

  // The load of a Register, or of an Acquire by source, is no version of the name until it
  // succeeds.
  const bool ended_a_load = node.replicas.CancelUnattendedLoads(service.tenant.name, name, only);
  const Result<DatasetPtr> dataset = service.registry.Find(name);
  if (!dataset) return ended_a_load ? Result<uint64_t>(0) : Failure(dataset.error());
  const Version& version = *(*dataset)->version;

  ASSIGN_OR_RETURN(const auto evicted, node.replicas.Evict(version, only, kind, force));
  for (const LeaseId& lease : evicted.lapsed_leases) node.leases.Release(lease);
  if (!only && kind == HandleKind::kUnspecified)
    service.blobs.cache().Remove(version.content->id());
  service.names.NoteEvicted(*version.content, only, kind);
  service.names.RemoveUnusedNames(version.content->id());
  return evicted.bytes;
}

Result<uint64_t> EvictIdleOfTenant(TenantService& caller, const TenantManager& tenants,
                                   const std::string& tenant, const DeviceId& device) {
  NodeState& node = caller.node;
  if (!caller.tenant.is_operator()) {
    return Fail(kNotPermitted, "only the operator may name a tenant. Evict a dataset by its name.");
  }
  const TenantManager::ServiceRef owner = tenants.Find(tenant);
  if (!owner) {
    return Fail(kInvalidArgument, "there is no tenant ", Quote(tenant),
                ". `resident ls` lists them.");
  }
  ASSIGN_OR_RETURN(const Device* only, device.text.empty() ? nullptr : node.devices.Find(device));
  node.replicas.CancelUnattendedLoads(tenant, std::nullopt, only);
  uint64_t freed = 0;
  for (const auto& [each, budget] : node.budgets) {
    if (!only || each == only) freed += node.replicas.EvictIdle(tenant, *each);
  }
  while (const auto evicted = only ? std::nullopt : owner->blobs.cache().EvictOldest()) {
    owner->names.RemoveUnusedNames(*evicted);
  }
  return freed;
}

}  // namespace resident::server

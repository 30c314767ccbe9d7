#include "server/rpc/status.h"

#include <unistd.h>

#include <algorithm>

#include "common/release.h"
#include "server/rpc/messages.h"

namespace resident::server {
namespace {

v1::Device ToMessage(const Device& device, const MemoryBudget::Usage& usage,
                     const std::vector<ReplicaReport>& replicas) {
  v1::Device message;
  message.set_id(device.id().text);
  message.set_model(device.model());
  message.set_has_context(device.has_context());
  const Capacity capacity = usage.capacity.value_or(Capacity());
  message.set_total_bytes(capacity.total);
  message.set_free_bytes(capacity.free);
  message.set_budget_bytes(usage.limit.value_or(0));
  message.set_promised_bytes(usage.promised);
  message.set_waiting_count(usage.waiting);
  const ReplicaTotals totals = TotalsOf(replicas, &device);
  message.set_resident_bytes(totals.resident);
  message.set_saved_bytes(totals.saved);
  return message;
}

v1::Configuration ToMessage(const Configuration::State& state) {
  v1::Configuration message;
  message.set_path(Printable(state.path, kMaxErrorSize));
  if (state.error) message.set_error(Printable(state.error->message, kMaxErrorSize));
  for (const auto& [name, lazy, delays_readiness, error] : state.pending) {
    v1::PendingDataset& pending = *message.add_pending();
    pending.set_name(name);
    pending.set_delays_readiness(delays_readiness);
    if (!error) continue;
    pending.set_reason(error->reason);
    pending.set_error(Printable(error->message, kMaxErrorSize));
  }
  return message;
}

// Keeps only the tenant's shared datasets. It hides the errors, which may name other tenants' data.
Configuration::State FilterForTenant(Configuration::State state, const TenantService& service) {
  state.error.reset();
  std::erase_if(state.pending,
                [&](const auto& pending) { return !service.IsShared(pending.name); });
  state.ready = std::ranges::none_of(state.pending, &Reconciler::Pending::delays_readiness);
  for (Reconciler::Pending& pending : state.pending) {
    if (!pending.error) continue;
    pending.error->message = Cat(pending.error->reason, ". The server's log has the cause.");
  }
  return state;
}

v1::TenantUsage UsageOf(const TenantService& service) {
  NodeState& node = service.node;
  const ReplicaTotals totals = TotalsOf(node.replicas.ReportAll(service.tenant.name));
  uint64_t promised = 0;
  for (auto& [device, budget] : node.budgets) promised += budget.UsageOf(service.tenant).promised;
  v1::TenantUsage message;
  message.set_name(service.tenant.name);
  message.set_resident_bytes(totals.resident);
  message.set_idle_bytes(totals.idle);
  message.set_promised_bytes(promised);
  message.set_lease_count(node.replicas.lease_count(service.tenant.name));
  message.set_metadata_bytes(service.metadata.used());
  if (const Device* cache = node.devices.host_cache()) {
    message.set_host_cache_bytes(node.BudgetOf(*cache).UsageOf(service.tenant).charged);
  }
  message.set_disk_cache_bytes(service.blobs.cache().bytes());
  message.set_durable_bytes(service.blobs.stored_bytes());
  return message;
}

void AddIfLoading(const ReplicaReport& replica, const std::string& name,
                  v1::GetStatusResponse& status) {
  if (!replica.loaded) return;
  v1::Load& load = *status.add_loads();
  load.set_name(name);
  load.set_device(replica.placement.device->id().text);
  load.set_key(replica.key);
  load.set_tenant(replica.owner);
  load.set_waiting(replica.waiting);
  load.set_size(replica.size);
  load.set_loaded_bytes(*replica.loaded);
}

void AddIfUnnamed(const ReplicaReport& replica, const TenantService& service,
                  v1::GetStatusResponse& status) {
  constexpr int kMaxListed = 100;
  if (replica.owner != service.tenant.name || replica.lease_count == 0 || replica.loaded ||
      status.unnamed_replicas_size() == kMaxListed ||
      !service.registry.FindByContent(replica.content_id).empty()) {
    return;
  }
  v1::UnnamedReplica& unnamed = *status.add_unnamed_replicas();
  unnamed.set_former_name(replica.name);
  *unnamed.mutable_replica() = ToMessage(replica, 0);
}

}  // namespace

v1::GetStatusResponse StatusFor(const TenantService& service, const TenantManager& tenants,
                                const Configuration& configuration) {
  const Tenant& tenant = service.tenant;
  const Configuration::State state = tenant.is_operator()
                                         ? configuration.state()
                                         : FilterForTenant(configuration.state(), service);
  const std::vector<ReplicaReport> replicas = service.node.replicas.ReportAll(tenant.name);
  v1::GetStatusResponse status;
  status.set_release(kRelease);
  status.set_pid(getpid());
  status.set_tenant(tenant.name);
  status.set_lease_count(service.node.replicas.lease_count(tenant.name));
  status.set_load_count(service.node.replicas.load_count(tenant.name));
  status.set_ready(state.ready);
  if (!state.path.empty()) *status.mutable_configuration() = ToMessage(state);
  const auto describe = [&](const Device& device) {
    v1::Device message = ToMessage(device, service.node.BudgetOf(device).UsageOf(tenant), replicas);
    if (!device.is_host_cache()) message.set_net_saved_bytes(tenants.NetSavedOn(device, replicas));
    return message;
  };
  for (const auto& device : service.node.devices.all()) *status.add_devices() = describe(*device);
  if (const Device* cache = service.node.devices.host_cache()) {
    *status.mutable_host_cache() = describe(*cache);
  }
  const DiskCache& disk = service.blobs.cache();
  status.set_disk_cache_bytes(tenant.is_operator() ? disk.limit().used() : disk.bytes());
  status.set_disk_cache_limit_bytes(disk.limit().limit());
  for (const ReplicaReport& replica : replicas) {
    AddIfLoading(replica, replica.name, status);
    AddIfUnnamed(replica, service, status);
  }
  for (const auto& shared : service.SharedDatasets()) {
    for (const ReplicaReport& replica :
         service.node.replicas.Report(*shared->version->content, tenant.name)) {
      AddIfLoading(replica, shared->version->name, status);
    }
  }
  for (const auto& other : tenants.all()) {
    const bool is_visible = tenant.is_operator() || other.get() == &service;
    if (is_visible && !other->tenant.is_operator()) *status.add_tenants() = UsageOf(*other);
  }
  return status;
}

}  // namespace resident::server

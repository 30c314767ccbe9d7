#include "server/rpc/status.h"

#include <unistd.h>

#include <algorithm>

#include "common/release.h"
#include "server/rpc/messages.h"

namespace resident::server {
namespace {

v1::Device ToMessage(const Device& device, const Room::Account& account,
                     const std::vector<ReplicaReport>& replicas) {
  v1::Device message;
  message.set_id(device.id().text);
  message.set_model(device.model());
  message.set_has_context(device.has_context());
  const Capacity capacity = account.capacity.value_or(Capacity());
  message.set_total_bytes(capacity.total);
  message.set_free_bytes(capacity.free);
  message.set_budget_bytes(account.budget.value_or(0));
  message.set_promised_bytes(account.promised);
  message.set_waiting_count(account.waiting);
  const Usage usage = UsageOf(device, replicas);
  message.set_resident_bytes(usage.resident);
  message.set_saved_bytes(usage.saved);
  return message;
}

v1::Configuration ToMessage(const Configuration::Standing& standing) {
  v1::Configuration message;
  message.set_path(Printable(standing.path, kMaxErrorSize));
  if (standing.error) message.set_error(Printable(standing.error->message, kMaxErrorSize));
  for (const auto& [name, lazy, delays_readiness, error] : standing.pending) {
    v1::PendingDataset& pending = *message.add_pending();
    pending.set_name(name);
    pending.set_delays_readiness(delays_readiness);
    if (!error) continue;
    pending.set_reason(error->reason);
    pending.set_error(Printable(error->message, kMaxErrorSize));
  }
  return message;
}

// An error may name other tenants' datasets.
Configuration::Standing TenantsPart(Configuration::Standing standing, const Catalog& catalog) {
  standing.error.reset();
  std::erase_if(standing.pending,
                [&](const auto& pending) { return !catalog.IsShared(pending.name); });
  standing.ready = std::ranges::none_of(standing.pending, &Declarations::Pending::delays_readiness);
  for (Declarations::Pending& pending : standing.pending) {
    if (!pending.error) continue;
    pending.error->message = Cat(pending.error->reason, ". The server's log has the cause.");
  }
  return standing;
}

void AddIfLoading(const ReplicaReport& replica, const std::string& name,
                  v1::GetStatusResponse& status) {
  if (!replica.loaded) return;
  v1::Load& load = *status.add_loads();
  load.set_name(name);
  load.set_device(replica.placement.device->id().text);
  load.set_key(replica.key);
  load.set_waiting(replica.waiting);
  load.set_size(replica.size);
  load.set_loaded_bytes(*replica.loaded);
}

}  // namespace

v1::GetStatusResponse StatusFor(const Catalog& catalog, const Configuration& configuration) {
  const Tenant& tenant = catalog.tenant();
  const Configuration::Standing standing = tenant.is_operator()
                                               ? configuration.standing()
                                               : TenantsPart(configuration.standing(), catalog);
  const Replicas::Summary summary = catalog.replicas().Summarize(tenant.name);
  v1::GetStatusResponse status;
  status.set_release(kRelease);
  status.set_pid(getpid());
  status.set_tenant(tenant.name);
  status.set_lease_count(summary.lease_count);
  status.set_load_count(summary.load_count);
  status.set_ready(standing.ready);
  if (!standing.path.empty()) *status.mutable_configuration() = ToMessage(standing);
  for (const auto& device : catalog.devices().all()) {
    *status.add_devices() =
        ToMessage(*device, catalog.admission().AccountOf(*device), summary.replicas);
  }
  for (const ReplicaReport& replica : summary.replicas) AddIfLoading(replica, replica.name, status);
  for (const auto& shared : catalog.Shared()) {
    for (const ReplicaReport& replica :
         catalog.replicas().Report(*shared->version->content, tenant.name)) {
      AddIfLoading(replica, shared->version->name, status);
    }
  }
  return status;
}

}  // namespace resident::server

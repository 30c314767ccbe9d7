#pragma once

#include <map>

#include "server/base/alarm.h"
#include "server/budget/budget_limits.h"
#include "server/budget/memory_budget.h"
#include "server/cluster/coordinator.h"
#include "server/cluster/load_intents.h"
#include "server/device/devices.h"
#include "server/lease/lease_table.h"
#include "server/replica/lender_index.h"
#include "server/replica/replica_table.h"
#include "server/service/event_log.h"
#include "server/service/lease_recovery.h"

namespace resident::server {

// What all tenants share: the devices, and what is on them. Each member is thread-safe, and may
// hold parts of those that are declared before it.
struct NodeState {
  // `devices`, `peers` and `coordinator` must outlive it.
  NodeState(const Devices& devices, const BudgetLimits& limits, Peers* peers,
            Coordinator* coordinator, const Clock& clock, Duration idle_timeout,
            ReplicaListener listener)
      : devices(devices),
        peers(peers),
        coordinator(coordinator),
        alarm(clock),
        replicas(clock, idle_timeout, alarm, std::move(listener)),
        leases(clock, alarm),
        recovery(clock, replicas) {
    for (const auto& [device, limit] : limits) budgets.try_emplace(device, *device, limit, clock);
    for (const auto& device : devices.all()) {
      budgets.try_emplace(device.get(), *device, std::nullopt, clock);
    }
  }

  MemoryBudget& BudgetOf(const Device& device) { return budgets.at(&device); }

  // Work that was cancelled because the server is stopping says so. Other errors stay as they are.
  Error ExplainStop(const Error& error) const {
    if (!error.Is(kCancelled) || !stopping.token().stop_requested()) return error;
    return Fail(kServerUnavailable, "the server is stopping. Try again.").error();
  }

  const Devices& devices;
  Peers* const peers;              // Null unless the server is in a cluster.
  Coordinator* const coordinator;  // Null unless Kubernetes coordinates that cluster.
  CancellationSource stopping;
  Alarm alarm;              // Wakes the thread that runs TenantManager::RunTimers.
  KeyedMutex loader_roles;  // By tenant and name. The client that writes a dataset holds one.
  LoadIntents load_intents;
  EventLog events;
  std::map<const Device*, MemoryBudget> budgets;
  LenderIndex lenders;
  ReplicaTable replicas;
  LeaseTable leases;
  LeaseRecovery recovery;
};

}  // namespace resident::server

#pragma once

#include "server/catalog/admission.h"
#include "server/catalog/bids.h"
#include "server/catalog/budgets.h"
#include "server/catalog/replicas.h"
#include "server/catalog/turns.h"

namespace resident::server {

// What all tenants' catalogs have in common: the devices and what is on them.
struct Pool {
  // `devices` must outlive it.
  Pool(const Devices& devices, const Budgets& budgets, const Clock& clock, Duration idle_timeout,
       ReplicaListener listener)
      : devices(devices), replicas(clock, idle_timeout, std::move(listener)) {
    for (const auto& device : devices.all()) {
      const auto budget = budgets.find(device.get());
      rooms.try_emplace(device.get(), *device,
                        budget == budgets.end() ? std::nullopt : std::optional(budget->second),
                        clock);
    }
  }

  const Devices& devices;
  Turns drafting;  // Leases and replicas hold parts of these three, which must outlive them.
  Bids bids;
  Rooms rooms;
  Replicas replicas;
  Turns returning;  // By replica.
};

}  // namespace resident::server

#pragma once

#include <string>
#include <vector>

#include "server/budget/memory_budget.h"
#include "server/replica/replica_report.h"

namespace resident::server {

// "cannot `goal` on the device", with the cause, how much is free, who holds the rest, and what to
// do about it. `replicas` are those that `viewer` may see.
std::string ShortageMessage(const std::string& goal, const std::string& cause, const Device& device,
                            const MemoryBudget::Usage& usage, std::vector<ReplicaReport> replicas,
                            const Tenant& viewer, const Urgency& urgency);

}  // namespace resident::server

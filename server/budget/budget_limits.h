#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "server/device/devices.h"

namespace resident::server {

// The most that replicas may take of each device that has a limit.
using BudgetLimits = std::map<const Device*, uint64_t>;

// From the values of --budget: "[DEVICE=]SIZE" or "[DEVICE=]N%". One without a device is for all
// that no other names.
Result<BudgetLimits> ParseBudgetLimits(const std::vector<std::string>& values,
                                       const Devices& devices);

}  // namespace resident::server

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "server/device/devices.h"

namespace resident::server {

// The most bytes that replicas may use on each device. A device without a limit has no entry.
using BudgetLimits = std::map<const Device*, uint64_t>;

// Parses the size of a cache, which may be "0". A tiny one is refused, since its unit was probably
// left out, and starting with it would empty the cache.
Result<uint64_t> ParseCacheSize(const std::string& text);

// Parses the values of --budget, each "[DEVICE=]SIZE" or "[DEVICE=]N%". A value without a device
// applies to every device that no other value names. `host_cache` is the value of --host-cache.
Result<BudgetLimits> ParseBudgetLimits(const std::vector<std::string>& values,
                                       const std::string& host_cache, const Devices& devices);

}  // namespace resident::server

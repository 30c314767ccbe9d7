#include "server/base/control_group.h"

#include <algorithm>
#include <array>
#include <fstream>

namespace resident::server {
namespace {

namespace fs = std::filesystem;

struct MemoryFiles {
  const char* limit;
  const char* usage;
  const char* stat_prefix;
};

constexpr std::array kMemoryFiles = {
    MemoryFiles{"memory.max", "memory.current", ""},
    MemoryFiles{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}};

// Zero stands for no limit: a missing file, "max" or -1.
int64_t FirstNumberIn(const fs::path& file) {
  int64_t number = 0;
  std::ifstream(file) >> number;
  return std::max<int64_t>(number, 0);
}

uint64_t CachedFiles(const fs::path& directory, const std::string& prefix) {
  std::ifstream stat(directory / "memory.stat");
  uint64_t cached = 0;
  std::string key;
  for (uint64_t bytes = 0; stat >> key >> bytes;) {
    if (key == prefix + "active_file" || key == prefix + "inactive_file") cached += bytes;
  }
  return cached;
}

}  // namespace

ControlGroup::ControlGroup(const fs::path& root) {
  std::ifstream lines(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;  // None in version 2.
  std::string group;
  while (getline(getline(getline(lines, id, ':'), controllers, ':'), group)) {
    // A container may see its own group at the mount's top, whatever the line calls it.
    fs::path directory = root / "sys/fs/cgroup" / controllers;
    directories_.push_back(directory);
    for (const fs::path& step : fs::path(group).relative_path()) {
      directories_.push_back(directory /= step);
    }
  }
  std::erase_if(directories_, [](const fs::path& directory) {
    std::error_code error;
    return !fs::exists(directory, error);
  });
}

std::optional<double> ControlGroup::Processors() const {
  std::optional<double> least;
  for (const fs::path& directory : directories_) {
    int64_t quota = FirstNumberIn(directory / "cpu.cfs_quota_us");
    int64_t period = FirstNumberIn(directory / "cpu.cfs_period_us");
    std::ifstream(directory / "cpu.max") >> quota >> period;
    if (quota == 0 || period == 0) continue;
    const double share = static_cast<double>(quota) / static_cast<double>(period);
    least = std::min(least.value_or(share), share);
  }
  return least;
}

std::optional<ControlGroup::Memory> ControlGroup::memory() const {
  std::optional<Memory> least;
  for (const fs::path& directory : directories_) {
    for (const MemoryFiles& files : kMemoryFiles) {
      const uint64_t limit = FirstNumberIn(directory / files.limit);
      if (limit == 0) continue;
      const uint64_t ceiling = limit + CachedFiles(directory, files.stat_prefix);
      const uint64_t usage = FirstNumberIn(directory / files.usage);
      const Memory here{limit, std::min(limit, ceiling - std::min(ceiling, usage))};
      const Memory above = least.value_or(here);
      least = {std::min(above.limit, here.limit), std::min(above.available, here.available)};
    }
  }
  return least;
}

}  // namespace resident::server

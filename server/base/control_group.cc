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

// Returns zero, which means no limit, if the file is missing or holds "max" or -1.
int64_t FirstNumberIn(const fs::path& file) {
  int64_t number = 0;
  std::ifstream(file) >> number;
  return std::max<int64_t>(number, 0);
}

uint64_t PageCacheBytes(const fs::path& directory, const std::string& prefix) {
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
  std::string controllers;  // Empty in cgroups v2.
  std::string group;
  while (getline(getline(getline(lines, id, ':'), controllers, ':'), group)) {
    // A container may see its own group at the top of the mount, whatever path the line gives.
    fs::path directory = root / "sys/fs/cgroup" / controllers;
    directories_.push_back(directory);
    for (const fs::path& component : fs::path(group).relative_path()) {
      directories_.push_back(directory /= component);
    }
  }
  std::erase_if(directories_, [](const fs::path& directory) {
    std::error_code error;
    return !fs::exists(directory, error);
  });
}

std::optional<double> ControlGroup::Processors() const {
  std::optional<double> tightest;
  for (const fs::path& directory : directories_) {
    int64_t quota = FirstNumberIn(directory / "cpu.cfs_quota_us");
    int64_t period = FirstNumberIn(directory / "cpu.cfs_period_us");
    std::ifstream(directory / "cpu.max") >> quota >> period;
    if (quota == 0 || period == 0) continue;
    const double share = static_cast<double>(quota) / static_cast<double>(period);
    tightest = std::min(tightest.value_or(share), share);
  }
  return tightest;
}

std::optional<ControlGroup::MemoryLimit> ControlGroup::memory() const {
  std::optional<MemoryLimit> tightest;
  for (const fs::path& directory : directories_) {
    for (const MemoryFiles& files : kMemoryFiles) {
      const uint64_t limit = FirstNumberIn(directory / files.limit);
      if (limit == 0) continue;
      const uint64_t ceiling = limit + PageCacheBytes(directory, files.stat_prefix);
      const uint64_t usage = FirstNumberIn(directory / files.usage);
      const MemoryLimit here{limit, std::min(limit, ceiling - std::min(ceiling, usage))};
      const MemoryLimit above = tightest.value_or(here);
      tightest = {std::min(above.limit, here.limit), std::min(above.available, here.available)};
    }
  }
  return tightest;
}

}  // namespace resident::server

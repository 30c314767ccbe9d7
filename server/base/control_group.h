#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace resident::server {

// The limits that a container or a batch job puts on this process through cgroups v1 or v2. Each
// limit is the tightest one between the process's own group and the root. Thread-safe.
class ControlGroup {
 public:
  // Tests pass another `root` for the file system.
  explicit ControlGroup(const std::filesystem::path& root = "/");

  // Returns the CPU quota as a number of processors, or nothing if there is no quota.
  std::optional<double> Processors() const;

  struct MemoryLimit {
    uint64_t limit;
    uint64_t available;  // Includes the page cache, which the kernel can reclaim.
  };
  std::optional<MemoryLimit> memory() const;

 private:
  std::vector<std::filesystem::path> directories_;
};

}  // namespace resident::server

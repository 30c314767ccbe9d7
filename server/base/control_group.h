#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace resident::server {

// The limits that a container or a batch job puts on this process, by cgroups of either version.
// Each is the tightest from its own group up to the root. Thread-safe.
class ControlGroup {
 public:
  // `root` stands for "/".
  explicit ControlGroup(const std::filesystem::path& root = "/");

  // The quota of processor time, in processors.
  std::optional<double> Processors() const;

  struct Memory {
    uint64_t limit;
    uint64_t available;  // With the cached files, which the kernel gives up.
  };
  std::optional<Memory> memory() const;

 private:
  std::vector<std::filesystem::path> directories_;
};

}  // namespace resident::server

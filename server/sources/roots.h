#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/fd.h"

namespace resident::server {

// An allowlist of directories. Neither symbolic links nor concurrent renames can lead out of it.
class Roots {
 public:
  // Allows every path.
  Roots() = default;

  // Symbolic links in `directories` are resolved once, here.
  explicit Roots(const std::vector<std::string>& directories);

  bool Contain(const std::string& path) const { return !roots_ || Resolve(path); }

  // Like open() with O_CLOEXEC. Any path outside the roots fails with SOURCE_DENIED, even if
  // absent.
  Result<Fd> Open(const std::string& path, int flags) const;

 private:
  // Returns the path with its links and ".." resolved, if the result is within a root.
  std::optional<std::filesystem::path> Resolve(const std::string& path) const;
  Failure OutsideRoots(const std::string& path) const;

  std::optional<std::vector<std::filesystem::path>> roots_;
};

}  // namespace resident::server

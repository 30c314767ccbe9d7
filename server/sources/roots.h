#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/fd.h"

namespace resident::server {

// The directories that paths must stay within, whatever links they go through and whatever is
// renamed meanwhile.
class Roots {
 public:
  // Any path will do.
  Roots() = default;

  // Links in these are followed now, and never again.
  explicit Roots(const std::vector<std::string>& directories);

  bool Contain(const std::string& path) const { return !roots_ || Resolve(path); }

  // As open(), with close-on-exec. Outside the roots it fails with SOURCE_DENIED, whether or not
  // anything is there.
  Result<Fd> Open(const std::string& path, int flags) const;

 private:
  // The path without links and "..", if that is within a root.
  std::optional<std::filesystem::path> Resolve(const std::string& path) const;
  Failure Outside(const std::string& path) const;

  std::optional<std::vector<std::filesystem::path>> roots_;
};

}  // namespace resident::server

#include "server/sources/roots.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace resident::server {
namespace {

namespace fs = std::filesystem;

Failure OpenFailure(const std::string& path) {
  if (errno == ENOENT || errno == ENOTDIR) {
    return Fail(kSourceNotFound, Quote(path),
                " does not exist. Check the path, and that the server can see it too.");
  }
  if (errno == EACCES || errno == EPERM) {
    return Fail(kSourceDenied, "the server (uid ", geteuid(), ") may not read ", Quote(path),
                ". Change the permissions of the file or of its directories.");
  }
  return Fail(kSourceUnreadable, "cannot open ", Quote(path), ": ", ErrnoText(), ".");
}

// Returns an empty path if `path` cannot be resolved.
fs::path RealPath(const std::string& path) {
  std::error_code error;
  const fs::path real = fs::weakly_canonical(path, error);
  return real.has_filename() ? real : real.parent_path();
}

bool IsLink(int directory, const fs::path& name) {
  const int saved = errno;
  char byte = 0;
  const bool is_link = readlinkat(directory, name.c_str(), &byte, 1) >= 0;
  errno = saved;
  return is_link;
}

}  // namespace

Roots::Roots(const std::vector<std::string>& directories) : roots_(std::in_place) {
  for (const std::string& directory : directories) {
    if (fs::path real = RealPath(directory); !real.empty()) roots_->push_back(std::move(real));
  }
}

// Opens the resolved path one component at a time and follows no link, so that the file that is
// opened is the one that was checked.
Result<Fd> Roots::Open(const std::string& path, int flags) const {
  if (!roots_) {
    Fd file(open(path.c_str(), flags | O_CLOEXEC));
    if (!file) return OpenFailure(path);
    return file;
  }
  const std::optional<fs::path> real = Resolve(path);
  if (!real) return OutsideRoots(path);
  Fd parent;
  for (auto step = real->begin(); step != real->end(); ++step) {
    const int how = std::next(step) == real->end() ? flags : O_PATH | O_DIRECTORY;
    Fd next(openat(parent.get(), step->c_str(), how | O_NOFOLLOW | O_CLOEXEC));
    if (!next) return IsLink(parent.get(), *step) ? OutsideRoots(path) : OpenFailure(path);
    parent = std::move(next);
  }
  return parent;
}

std::optional<fs::path> Roots::Resolve(const std::string& path) const {
  fs::path real = RealPath(path);
  const auto contains_path = [&](const fs::path& root) {
    return std::ranges::mismatch(root, real).in1 == root.end();
  };
  if (roots_ && std::ranges::any_of(*roots_, contains_path)) return real;
  return std::nullopt;
}

Failure Roots::OutsideRoots(const std::string& path) const {
  std::string roots;
  for (const fs::path& root : roots_.value_or(std::vector<fs::path>())) {
    roots += Cat(roots.empty() ? "" : ", ", Quote(root.native()));
  }
  return Fail(kSourceDenied, Quote(path), " is not within this tenant's roots (",
              roots.empty() ? "it has none" : roots,
              "). Put the file there, or have its directory added in the server's configuration.");
}

}  // namespace resident::server

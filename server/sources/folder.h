#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/sources/file.h"

namespace resident::server {

// A directory on a disk or a server. Thread-safe.
class Folder {
 public:
  explicit Folder(std::string path) : path_(std::move(path)) {}
  virtual ~Folder() = default;

  // As File::path.
  const std::string& path() const { return path_; }

  // The file does not need the folder.
  virtual Result<FilePtr> Open(const std::string& name) const = 0;

  // In the same order. Where each takes a round trip, several are opened at once.
  Result<std::vector<FilePtr>> OpenAll(std::span<const std::string> names) const;

  // The names in it. One that cannot be listed gives the first of `likely` that it has.
  virtual Result<std::vector<std::string>> List(std::span<const std::string_view> likely) const = 0;

  virtual bool is_remote() const { return false; }

 private:
  const std::string path_;
};

// What a path or URL leads to.
struct Place {
  std::unique_ptr<Folder> folder;
  std::string name;    // Of a file in it, or empty for the folder itself.
  std::string commit;  // Of a repository.
};

}  // namespace resident::server

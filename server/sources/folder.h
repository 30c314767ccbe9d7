#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/sources/file.h"

namespace resident::server {

// Limits on the sum over all of one source's files. formats/header.h enforces them.
inline constexpr uint64_t kMaxHeaderSize = 100'000'000;  // Bytes of headers, indexes and listings.
inline constexpr size_t kMaxEntries = 1'000'000;  // Applies to tensors, keys and files, each.

// A local or remote directory. Thread-safe.
class Folder {
 public:
  explicit Folder(std::string path) : path_(std::move(path)) {}
  virtual ~Folder() = default;

  // The folder's path, or its URL without secrets.
  const std::string& path() const { return path_; }

  // The file may outlive the folder.
  virtual Result<FilePtr> Open(const std::string& name) const = 0;

  // Opens the files and calls `visit` for each in order, until the first failure. If a file cannot
  // be opened, the message starts with `context`. Remote files are opened several at a time.
  Status OpenEach(std::span<const std::string> names, std::string_view context,
                  const std::function<Status(const FilePtr&)>& visit) const;

  // Returns the folder's names. If it cannot be listed, returns the first of `likely` that exists.
  virtual Result<std::vector<std::string>> List(std::span<const std::string_view> likely) const = 0;

  virtual bool can_be_listed() const { return true; }
  virtual bool is_remote() const { return false; }

 private:
  const std::string path_;
};

// Whether a name that a file gives for another file is a path below the folder that it is in.
bool IsWithinFolder(std::string_view name);

// The file or folder that a path or URL resolves to.
struct Place {
  std::unique_ptr<Folder> folder;
  std::string name;           // A file in the folder, or empty for the folder itself.
  std::string commit;         // The commit, if the folder is in a Hub repository.
  uint64_t listing_size = 0;  // The bytes of the Hub's listing, which count as header.

  // Set if this place is in a Hugging Face cache and was found without the Hub. The cache may have
  // only some of the files, and the function then finds the place on the Hub.
  std::function<Result<Place>()> locate_online;
};

}  // namespace resident::server

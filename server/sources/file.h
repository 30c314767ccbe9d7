#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "common/error.h"
#include "common/fd.h"

namespace resident::server {

// What can be known of a file's contents without reading them.
struct FileIdentity {
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t size = 0;
  int64_t mtime_ns = 0;
  int64_t ctime_ns = 0;

  bool operator==(const FileIdentity&) const = default;
};

// An open regular file. Errors name its path. Thread-safe.
class File {
 public:
  static Result<File> Open(const std::string& path);

  const std::string& path() const { return path_; }
  uint64_t size() const { return identity_.size; }

  // As it was when the file was opened.
  const FileIdentity& identity() const { return identity_; }

  // Whether any write from now on is sure to change the identity. Timestamps are coarse, so that
  // is not so for a file that has only just been written.
  bool IsSettled() const;

  // Fills `bytes` completely.
  Status Read(uint64_t offset, std::span<std::byte> bytes) const;

  // Up to `size` bytes, and fewer where the file ends.
  Result<std::string> ReadString(uint64_t offset, uint64_t size) const;

  // Whether the byte at `offset` can be had without the disk. True where the file system does not
  // tell, as tmpfs, overlayfs and NFS do not.
  bool IsCached(uint64_t offset) const;

  // The same file with O_DIRECT, or no descriptor.
  Fd OpenDirect() const;

  // Fails with SOURCE_CHANGED if the identity is no longer what it was.
  Status CheckUnchanged() const;

 private:
  File() = default;
  Failure Changed() const;

  std::string path_;
  Fd fd_;
  FileIdentity identity_;
};

}  // namespace resident::server

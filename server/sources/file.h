#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "common/error.h"
#include "server/model/source.h"

namespace resident::server {

// Through the page cache or past it.
enum class Reading { kCached, kDirect };

// What it costs to begin reading in the middle, from the least to the most.
enum class Seeking { kFree, kRoundTrip, kFromTheStart };

// Fills the bytes completely with those at an offset. Not thread-safe.
using Stream = std::move_only_function<Status(uint64_t, std::span<std::byte>)>;

// Bytes on a disk or a server, or a view of some of those. Errors name its path. Thread-safe.
class File {
 public:
  File(std::string path, uint64_t size) : path_(std::move(path)), size_(size) {}
  virtual ~File() = default;

  // Or its URL, without secrets.
  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }

  // Fills `bytes` completely. It is for headers.
  virtual Status Read(uint64_t offset, std::span<std::byte> bytes) const = 0;

  // Up to `size` bytes, and fewer where the file ends.
  Result<std::string> ReadString(uint64_t offset, uint64_t size) const;

  // For data, which is read forwards until `end`. A thread has one stream at a time, and the file
  // must outlive it.
  virtual Stream OpenStream(uint64_t end, Reading reading) const;

  virtual Seeking seeking() const { return Seeking::kFree; }

  // False if the byte at `offset` is known to be on a disk and not in the page cache.
  virtual bool IsCached(uint64_t /*offset*/) const { return true; }

  // As it was when the file was opened. A view has none: its file answers for it.
  virtual std::optional<FileIdentity> identity() const { return std::nullopt; }

  // Whether any write from now on is sure to change the identity. Timestamps are coarse, so that
  // is not so for a file that has only just been written.
  virtual bool IsSettled() const { return true; }

  // Fails with SOURCE_CHANGED if the identity is no longer what it was.
  virtual Status CheckUnchanged() const { return {}; }

  // Once its streams have been read, compares what they gave with the file's checksum, if any.
  virtual Status Verify() const { return {}; }

 private:
  const std::string path_;
  const uint64_t size_;
};

using FilePtr = std::shared_ptr<const File>;

// The coarsest timestamps in use.
inline constexpr int kTimestampStepSeconds = 2;

Failure ChangedMeanwhile(const std::string& path);

}  // namespace resident::server

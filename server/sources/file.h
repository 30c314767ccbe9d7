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

// Whether reads go through the page cache or bypass it.
enum class Reading { kCached, kDirect };

// The cost of starting to read in the middle of a file, cheapest first.
enum class Seeking { kFree, kRoundTrip, kFromTheStart };

// Fills a buffer completely with a file's bytes at an offset. Not thread-safe.
using Stream = std::move_only_function<Status(uint64_t, std::span<std::byte>)>;

// A local or remote file, or a view of part of one. Error messages name its path. Thread-safe.
class File {
 public:
  File(std::string path, uint64_t size) : path_(std::move(path)), size_(size) {}
  virtual ~File() = default;

  // The file's path, or its URL without secrets.
  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }

  // Fills `bytes` completely. Use Read for headers, and OpenStream for data.
  virtual Status Read(uint64_t offset, std::span<std::byte> bytes) const = 0;

  // Returns `size` bytes, or fewer if the file ends first.
  Result<std::string> ReadString(uint64_t offset, uint64_t size) const;

  // Returns a stream for reading forwards, up to the offset `end`. A thread may use one stream at a
  // time, and the file must outlive the stream.
  virtual Stream OpenStream(uint64_t end, Reading reading) const;

  // Frees the memory and the connection that earlier reads have left. Later reads still work.
  virtual void ReleaseBuffers() const {}

  virtual Seeking seeking() const { return Seeking::kFree; }

  // Returns false if the byte at `offset` is known to be on a disk and not in the page cache.
  virtual bool IsCached(uint64_t /*offset*/) const { return true; }

  // The identity at the time of opening. A view has none, since its underlying file has one.
  virtual std::optional<FileIdentity> identity() const { return std::nullopt; }

  // Whether any later write is sure to change the identity. Timestamps are coarse, so a file that
  // has only just been written is not settled.
  virtual bool IsSettled() const { return true; }

  // Fails with SOURCE_CHANGED if the identity has changed since the file was opened.
  virtual Status CheckUnchanged() const { return {}; }

  // Compares the bytes that were read with the file's checksum, if it has one. Call it last.
  virtual Status Verify() const { return {}; }

 private:
  const std::string path_;
  const uint64_t size_;
};

using FilePtr = std::shared_ptr<const File>;

// The resolution of the coarsest file timestamps in use.
inline constexpr int kTimestampStepSeconds = 2;

Failure ChangedMeanwhile(const std::string& path);

}  // namespace resident::server

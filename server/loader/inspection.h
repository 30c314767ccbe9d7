#pragma once

#include <span>
#include <vector>

#include "server/formats/format.h"
#include "server/formats/layout.h"
#include "server/sources/direct_reader.h"
#include "server/sources/file.h"

namespace resident::server {

// A source as it was seen at one time.
struct Sighting {
  Source source;  // With the format that was found.
  std::vector<FileIdentity> files;
  bool settled = false;  // See File::IsSettled.

  bool operator==(const Sighting&) const = default;
};

enum class Reading { kCached, kDirect };

// A source's open files, presented as the bytes of a replica. Thread-safe.
class Inspection {
 public:
  static Result<Inspection> Of(const Source& source);

  // A file that holds a replica's bytes as they lie in memory.
  static Result<Inspection> OfImage(const std::string& path, const Layout& layout);

  const Source& source() const { return source_; }
  const Layout& layout() const { return layout_; }

  // The files as they were opened, and whether they have settled by now.
  Sighting Sight() const;

  // Goes through what a replica holds from `start` to `end`, at most a block: tensors, and zeros
  // between them. Not thread-safe.
  class Cursor {
   public:
    Cursor(const Inspection& source, uint64_t start, uint64_t end, Reading reading)
        : source_(source), offset_(start), end_(end), reading_(reading) {}

    // Fills `bytes` with the next ones.
    Status Read(std::span<std::byte> bytes);

   private:
    const Inspection& source_;
    uint64_t offset_;
    const uint64_t end_;
    const Reading reading_;
    DirectReader direct_;
  };

  // As File::IsCached, for an offset in the replica.
  bool IsCached(uint64_t offset) const;

  // Fails with SOURCE_CHANGED if a file has changed since it was opened.
  Status CheckUnchanged() const;

 private:
  // Bytes that lie together both in a file and in the replica.
  struct Extent {
    size_t file;
    uint64_t file_offset;
    uint64_t offset;
    uint64_t size;

    uint64_t end() const { return offset + size; }
  };

  Inspection() = default;
  void Add(const Extent& extent);

  Source source_;
  Layout layout_;
  std::vector<File> files_;
  std::vector<Extent> extents_;  // By offset.
};

}  // namespace resident::server

#pragma once

#include <span>
#include <stop_token>
#include <vector>

#include "server/formats/format.h"
#include "server/model/layout.h"
#include "server/model/source.h"
#include "server/sources/locate.h"

namespace resident::server {

// A source's open files, presented as the bytes of a replica. Thread-safe.
class OpenedSource {
 public:
  // After `stop`, whatever waits for the network fails soon.
  static Result<OpenedSource> Of(const Source& source, const SourceAllowlist& bounds,
                                 const std::stop_token& stop);

  // A file that holds a replica's bytes as they lie in memory. Its layout has only that size.
  static OpenedSource OfImage(FilePtr file, uint64_t size);

  OpenedSource(Source source, ParsedFiles files);

  const Source& source() const { return source_; }
  const Layout& layout() const { return layout_; }

  // That of the file where it costs the most.
  Seeking seeking() const;

  // Whether a part can be trusted without the rest. An archive has only checksums of the whole.
  bool is_piecewise() const { return source_.format != Format::kNpz; }

  // The files as they were opened, and whether they have settled by now.
  Sighting Sight() const;

  // Goes through what a replica holds from `start` to `end`: tensors, and zeros between them. A
  // thread has one at a time.
  class Cursor {
   public:
    Cursor(const OpenedSource& source, uint64_t start, uint64_t end, Reading reading)
        : source_(source), offset_(start), end_(end), reading_(reading) {}

    // Fills `bytes` with the next ones. All but the last must be a multiple of the alignment.
    Status Read(std::span<std::byte> bytes);

   private:
    void Open(size_t extent);

    const OpenedSource& source_;
    uint64_t offset_;
    const uint64_t end_;
    const Reading reading_;
    size_t file_ = SIZE_MAX;
    Stream stream_;
  };

  // As File::IsCached, for an offset in the replica.
  bool IsCached(uint64_t offset) const;

  // As File's, for each file.
  Status CheckUnchanged() const;
  Status Verify() const;

 private:
  // Bytes that lie together both in a file and in the replica.
  struct Extent {
    size_t file;
    uint64_t file_offset;
    uint64_t offset;
    uint64_t size;
    uint64_t reversed = 1;  // The size of its numbers, if they are big-endian.

    uint64_t end() const { return offset + size; }
  };

  void Add(const Extent& extent);

  // The index of the first that ends after `offset`.
  size_t ExtentAt(uint64_t offset) const;

  Source source_;
  Layout layout_;
  std::vector<FilePtr> files_;
  std::vector<Extent> extents_;  // By offset.
};

}  // namespace resident::server

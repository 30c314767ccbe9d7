#pragma once

#include <memory>
#include <span>
#include <vector>

#include "server/base/cancellation.h"
#include "server/formats/format.h"
#include "server/model/layout.h"
#include "server/model/source.h"
#include "server/sources/locate.h"

namespace resident::server {

// A source's open files, presented as the bytes of a replica. Thread-safe.
class OpenedSource {
 public:
  // Opens the files and parses their headers. Once `cancellation` is cancelled, this call and all
  // later reads of the result fail soon if they wait for the network.
  static Result<OpenedSource> Open(const Source& source, const SourceAllowlist& allowlist,
                                   const CancellationToken& cancellation);

  // Wraps a file that holds a replica's bytes as they lie in memory. The layout has no tensors.
  static OpenedSource OfImage(FilePtr file, uint64_t size);

  OpenedSource(Source source, ParsedFiles files);

  const Source& source() const { return source_; }
  const Layout& layout() const { return layout_; }

  // Returns the highest cost of seeking among the files.
  Seeking seeking() const;

  // Whether a part can be trusted without the rest. An archive's checksums cover whole members.
  bool is_piecewise() const { return source_.format != Format::kNpz; }

  // Returns the identities that the files had when opened, and whether they have settled by now.
  Sighting Sight() const;

  // Reads a replica's bytes from `start` to `end`: tensors, and the zeros between them. A thread
  // may have only one cursor at a time.
  class Cursor {
   public:
    Cursor(const OpenedSource& source, uint64_t start, uint64_t end, Reading reading)
        : source_(source), offset_(start), end_(end), reading_(reading) {}

    // Reads the next bytes. Every read but the last must be a multiple of the tensors' alignment.
    Status Read(std::span<std::byte> bytes);

   private:
    void OpenStream(size_t extent);

    const OpenedSource& source_;
    uint64_t offset_;
    const uint64_t end_;
    const Reading reading_;
    size_t file_ = SIZE_MAX;
    Stream stream_;
  };

  // Calls File::IsCached for the byte at an offset in the replica.
  bool IsCached(uint64_t offset) const;

  // Calls File::CheckUnchanged on each file.
  Status CheckUnchanged() const;

  // Calls File::Verify on each file.
  Status Verify() const;

 private:
  // A range of bytes that is contiguous both in a file and in the replica.
  struct Extent {
    size_t file;
    uint64_t file_offset;
    uint64_t offset;
    uint64_t size;
    uint64_t swap_size = 1;  // The size of the words to byte-swap, if they are big-endian.

    uint64_t end() const { return offset + size; }
  };

  void AddExtent(const Extent& extent);

  // Returns the index of the first extent that ends after `offset`.
  size_t ExtentAt(uint64_t offset) const;

  Source source_;
  Layout layout_;
  std::vector<FilePtr> files_;
  std::vector<Extent> extents_;  // Sorted by offset.
};

using OpenedSourcePtr = std::shared_ptr<const OpenedSource>;

}  // namespace resident::server

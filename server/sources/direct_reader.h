#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "server/sources/file.h"

namespace resident::server {

// Reads past the page cache, which for a file that is not in it spares the processor and the
// cache's other contents. Such reads must be aligned and should be large, so they fill a window
// that any number of small ones are served from. That is the thread's, which can therefore use one
// reader at a time.
class DirectReader {
 public:
  // As File::Read, which it falls back on where the file system refuses. `ahead` is how many bytes
  // from `offset` on will be wanted, at most a block.
  Status Read(const File& file, uint64_t offset, std::span<std::byte> bytes, uint64_t ahead);

 private:
  void Fill(const File& file, uint64_t offset, uint64_t ahead);

  std::byte* buffer_ = nullptr;
  const File* file_ = nullptr;
  uint64_t start_ = 0;
  uint64_t end_ = 0;
  bool refused_ = false;
};

}  // namespace resident::server

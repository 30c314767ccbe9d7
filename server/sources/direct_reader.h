#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/fd.h"
#include "server/sources/file.h"

namespace resident::server {

// A Stream that reads past the page cache, which for a file that is not in it spares the processor
// and the cache's other contents. Such reads must be aligned and should be large, so they fill a
// window, the thread's, that any number of small ones are served from. Where the file system
// refuses, it falls back on File::Read.
class DirectReader {
 public:
  // `direct` is the file with O_DIRECT, or no descriptor.
  DirectReader(const File& file, Fd direct, uint64_t end)
      : file_(file), direct_(std::move(direct)), limit_(end) {}

  Status operator()(uint64_t offset, std::span<std::byte> bytes);

 private:
  void Fill(uint64_t offset);

  const File& file_;
  Fd direct_;
  uint64_t limit_;
  std::byte* buffer_ = nullptr;
  uint64_t start_ = 0;
  uint64_t end_ = 0;
  bool refused_ = false;
};

}  // namespace resident::server

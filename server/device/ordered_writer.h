#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/error.h"

namespace resident::server {

// Changes memory while others read it. Readers see the writes in order. Not thread-safe.
class OrderedWriter {
 public:
  struct Word {
    uint64_t offset;
    uint64_t value;
  };

  // A copy from the staging buffer. Both offsets and the size are multiples of eight.
  struct Copy {
    uint64_t offset;
    uint64_t staged_at;
    uint64_t size;
  };

  virtual ~OrderedWriter() = default;

  // Returns the buffer that the caller fills with the bytes to copy.
  virtual std::span<std::byte> staging() = 0;

  // Writes `before`, `copies` and `after` in that order, and waits until all have arrived.
  virtual Status Send(std::span<const Word> before, std::span<const Copy> copies,
                      std::span<const Word> after) = 0;
};

}  // namespace resident::server

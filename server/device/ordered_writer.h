#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/error.h"

namespace resident::server {

// One thread's way to change memory while others read it: they see its writes in their order.
class OrderedWriter {
 public:
  struct Word {
    uint64_t offset;
    uint64_t value;
  };

  // All three are multiples of eight.
  struct Copy {
    uint64_t offset;
    uint64_t staged_at;
    uint64_t size;
  };

  virtual ~OrderedWriter() = default;

  // Where the bytes of the copies are put first.
  virtual std::span<std::byte> staging() = 0;

  // All has arrived when it returns.
  virtual Status Send(std::span<const Word> before, std::span<const Copy> copies,
                      std::span<const Word> after) = 0;
};

}  // namespace resident::server

#pragma once

#include <atomic>
#include <ranges>
#include <vector>

#include "server/device/device.h"
#include "server/model/layout.h"

namespace resident::server {

// Takes a content's canonical blocks, and compares ranges of them with memory that exists already.
// It writes nothing.
class ComparingUpload final : public Upload {
 public:
  struct Comparison {
    ByteRange range;
    const DeviceBuffer::Comparer* compare;
    uint64_t offset;  // Where the other bytes are, for `compare`.
  };

  // The comparisons are sorted by their ranges, which do not overlap.
  ComparingUpload(std::vector<Comparison> comparisons, uint64_t size)
      : comparisons_(std::move(comparisons)), differs_(comparisons_.size()), size_(size) {}

  uint64_t size() const override { return size_; }
  Status Write(uint64_t offset, uint64_t size, const Fill& fill) override;

  // Whether the block has bytes of a range in which no difference has been found so far.
  bool Needs(uint64_t block) const;

  bool differs(size_t comparison) const { return differs_[comparison]; }
  uint64_t bytes_read() const { return bytes_read_; }

 private:
  std::ranges::iota_view<size_t, size_t> Overlapping(const ByteRange& range) const;

  const std::vector<Comparison> comparisons_;
  std::vector<std::atomic<bool>> differs_;
  const uint64_t size_;
  std::atomic<uint64_t> bytes_read_ = 0;
};

}  // namespace resident::server

#include "server/loader/comparing_upload.h"

#include <algorithm>

#include "server/device/heap_buffer.h"

namespace resident::server {

Status ComparingUpload::Write(uint64_t offset, uint64_t size, const Fill& fill) {
  const auto block = NewHeapBuffer(size);
  RETURN_IF_ERROR(fill({block.get(), size}));
  bytes_read_ += size;
  for (const size_t index : Overlapping({offset, size})) {
    const auto& [range, compare, other_offset] = comparisons_[index];
    const uint64_t start = std::max(offset, range.offset);
    const std::span bytes(block.get() + (start - offset),
                          std::min(offset + size, range.end()) - start);
    ASSIGN_OR_RETURN(const bool is_equal, (*compare)(other_offset + start - range.offset, bytes));
    if (!is_equal) differs_[index] = true;
  }
  return {};
}

bool ComparingUpload::Needs(uint64_t block) const {
  return std::ranges::any_of(Overlapping({block * kBlockSize, kBlockSize}),
                             [this](size_t index) { return !differs_[index]; });
}

std::ranges::iota_view<size_t, size_t> ComparingUpload::Overlapping(const ByteRange& range) const {
  const auto count = [this](const auto& is_before) -> size_t {
    return std::ranges::partition_point(comparisons_, is_before, &Comparison::range) -
           comparisons_.begin();
  };
  return std::views::iota(count([&](const ByteRange& own) { return own.end() <= range.offset; }),
                          count([&](const ByteRange& own) { return own.offset < range.end(); }));
}

}  // namespace resident::server

#include "server/loader/arranged_upload.h"

#include <algorithm>

#include "server/device/heap_buffer.h"

namespace resident::server {

Status ArrangedUpload::Write(uint64_t offset, uint64_t size, const Fill& fill) {
  const auto block = NewHeapBuffer(size);
  RETURN_IF_ERROR(fill({block.get(), size}));
  for (const Arrangement::Run& run : arrangement_.RunsOf({offset, size})) {
    if (run.position < start_) continue;
    RETURN_IF_ERROR(own_->Write(run.position - start_, run.size, [&](std::span<std::byte> into) {
      std::copy_n(block.get() + (run.offset - offset), run.size, into.data());
      return Status();
    }));
  }
  return {};
}

bool ArrangedUpload::Needs(uint64_t block) const {
  const uint64_t offset = block * kBlockSize;
  return std::ranges::any_of(arrangement_.RunsOf({offset, std::min(kBlockSize, size_ - offset)}),
                             [&](const Arrangement::Run& run) { return run.position >= start_; });
}

Status ArrangedUpload::ZeroFrom(uint64_t offset) {
  for (; offset < own_->size(); offset += kBlockSize) {
    const uint64_t size = std::min(kBlockSize, own_->size() - offset);
    RETURN_IF_ERROR(own_->Write(offset, size, [](std::span<std::byte> bytes) {
      std::ranges::fill(bytes, std::byte{0});
      return Status();
    }));
  }
  return {};
}

}  // namespace resident::server

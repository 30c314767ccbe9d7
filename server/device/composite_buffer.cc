#include "server/device/composite_buffer.h"

#include <algorithm>

namespace resident::server {
namespace {

DeviceBuffer::Segments SegmentsOf(const std::vector<BufferPtr>& parts) {
  DeviceBuffer::Segments segments;
  for (const BufferPtr& part : parts) {
    std::ranges::copy(part->segments(), std::back_inserter(segments));
  }
  return segments;
}

class CompositeBuffer final : public DeviceBuffer {
 public:
  CompositeBuffer(std::vector<BufferPtr> parts, Arrangement arrangement)
      : DeviceBuffer(SegmentsOf(parts)),
        parts_(std::move(parts)),
        arrangement_(std::move(arrangement)) {
    for (uint64_t position = 0; const BufferPtr& part : parts_) {
      starts_.push_back(std::exchange(position, position + part->footprint()));
    }
  }

  Result<std::unique_ptr<Upload>> OpenUpload() const override {
    return Fail(kInvalidArgument, "borrowed memory cannot be written");
  }

  Status Seal() const override {
    for (const BufferPtr& part : parts_) RETURN_IF_ERROR(part->Seal());
    return {};
  }

  Result<Reader> OpenReader() const override {
    std::vector<Reader> readers;
    for (const BufferPtr& part : parts_) {
      ASSIGN_OR_RETURN(readers.emplace_back(), part->OpenReader());
    }
    return [this, readers = std::move(readers)](uint64_t offset, std::span<std::byte> bytes) {
      for (const Arrangement::Run& run : arrangement_.RunsOf({offset, bytes.size()})) {
        const size_t part = PartAt(run.position);
        const std::span into = bytes.subspan(run.offset - offset, run.size);
        if (Status read = readers[part](run.position - starts_[part], into); !read) return read;
      }
      return Status();
    };
  }

  // A block that lies in several places is left to the processor.
  Digest HashOnDevice(uint64_t offset, uint64_t count) const override {
    Digest digest(count);
    for (const Arrangement::Run& run : arrangement_.RunsOf({offset, count * kBlockSize})) {
      const uint64_t first = BlocksIn(run.offset - offset);
      const uint64_t end = (run.end() - offset) / kBlockSize;
      if (first >= end) continue;
      const uint64_t position = run.position + offset + (first * kBlockSize) - run.offset;
      const size_t part = PartAt(position);
      std::ranges::copy(parts_[part]->HashOnDevice(position - starts_[part], end - first),
                        &digest[first]);
    }
    return digest;
  }

 private:
  size_t PartAt(uint64_t position) const {
    return std::ranges::upper_bound(starts_, position) - starts_.begin() - 1;
  }

  const std::vector<BufferPtr> parts_;
  const Arrangement arrangement_;
  std::vector<uint64_t> starts_;
};

}  // namespace

BufferPtr NewCompositeBuffer(std::vector<BufferPtr> parts, Arrangement arrangement) {
  return std::make_shared<CompositeBuffer>(std::move(parts), std::move(arrangement));
}

}  // namespace resident::server

#include "server/device/device.h"

#include <algorithm>
#include <cstring>

#include "server/device/heap_buffer.h"

namespace resident::server {

uint64_t Device::Footprint(uint64_t size) const {
  return RoundUp(std::max<uint64_t>(size, 1), overhead().granularity);
}

uint64_t DeviceBuffer::footprint() const {
  uint64_t sum = 0;
  for (const auto& segment : segments_) sum += segment->handle.size;
  return sum;
}

void DeviceBuffer::BeginFreeing() const {
  for (const auto& segment : segments_) {
    if (segment->charge) segment->charge->BeginFreeing();
  }
}

Status DeviceBuffer::Read(uint64_t offset, uint64_t size, const Sink& sink) const {
  if (size == 0) return {};
  ASSIGN_OR_RETURN(const Reader read, OpenReader());
  const auto buffer = NewHeapBuffer(std::min(kBlockSize, size));
  for (uint64_t done = 0; done < size; done += kBlockSize) {
    const std::span<std::byte> block(buffer.get(), std::min(kBlockSize, size - done));
    RETURN_IF_ERROR(read(offset + done, block));
    RETURN_IF_ERROR(sink(block));
  }
  return {};
}

Result<DeviceBuffer::Comparer> DeviceBuffer::OpenComparer() const {
  ASSIGN_OR_RETURN(Reader read, OpenReader());
  return [read = std::move(read)](uint64_t offset, std::span<const std::byte> bytes) {
    const auto own = NewHeapBuffer(bytes.size());
    return read(offset, {own.get(), bytes.size()}).transform([&] {
      return std::memcmp(own.get(), bytes.data(), bytes.size()) == 0;
    });
  };
}

Result<Digest> DeviceBuffer::CompleteDigest(Digest digest, uint64_t size,
                                            const CancellationToken& token) const {
  digest.resize(BlocksIn(size));
  if (!std::ranges::contains(digest, Hash())) return digest;
  ASSIGN_OR_RETURN(const Reader read, OpenReader());
  const auto buffer = NewHeapBuffer(std::min(kBlockSize, size));
  for (uint64_t block = 0; block < digest.size(); ++block) {
    if (digest[block] != Hash()) continue;
    const std::span bytes(buffer.get(), std::min(kBlockSize, size - (block * kBlockSize)));
    RETURN_IF_ERROR(read(block * kBlockSize, bytes));
    digest[block] = HashOf(bytes);
    RETURN_IF_ERROR(CheckNotCancelled(token));
  }
  return digest;
}

std::vector<SegmentFd> DescriptorsOf(const DeviceBuffer::Segments& segments) {
  std::vector<SegmentFd> fds;
  for (const auto& segment : segments) {
    fds.push_back({segment->handle.descriptor.get(), segment->handle.size});
  }
  return fds;
}

std::vector<uint64_t> SegmentSizes(uint64_t size, uint64_t granularity, uint64_t limit) {
  std::vector<uint64_t> sizes;
  for (uint64_t left = RoundUp(std::max<uint64_t>(size, 1), granularity); left > 0;) {
    left -= sizes.emplace_back(RoundUp(std::min(left, limit), granularity));
  }
  return sizes;
}

}  // namespace resident::server

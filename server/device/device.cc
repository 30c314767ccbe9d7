#include "server/device/device.h"

#include <algorithm>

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
    if (segment->charge && segment.use_count() == 1) segment->charge->BeginFreeing();
  }
}

Result<Digest> DeviceBuffer::ComputeDigest(uint64_t size, const CancellationToken& token) const {
  Digest digest = HashOnDevice(size / kBlockSize);
  const uint64_t done = digest.size() * kBlockSize;
  RETURN_IF_ERROR(Read(done, size - done, [&](std::span<const std::byte> block) {
    digest.push_back(HashOf(block));
    return CheckNotCancelled(token);
  }));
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

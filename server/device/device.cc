#include "server/device/device.h"

#include <algorithm>

namespace resident::server {

uint64_t Device::Footprint(uint64_t size) const {
  return RoundUp(std::max<uint64_t>(size, 1), overhead().granularity);
}

std::vector<SegmentFd> DescriptorsOf(std::span<const Segment> segments) {
  std::vector<SegmentFd> fds;
  for (const Segment& segment : segments) fds.push_back({segment.descriptor.get(), segment.size});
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

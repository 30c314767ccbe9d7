#include "common/host_mapping.h"

#include <sys/mman.h>

namespace resident {

Result<Owned<std::byte*>> MapHostSegments(std::span<const SegmentFd> segments, bool writable) {
  const uint64_t size = TotalSize(segments);
  void* start = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return SystemFailure("mmap");
  Owned<std::byte*> range(static_cast<std::byte*>(start),
                          [size](std::byte* address) { munmap(address, size); });
  RETURN_IF_ERROR(MapHostSegmentsAt(range.get(), segments, writable));
  return range;
}

Status MapHostSegmentsAt(std::byte* start, std::span<const SegmentFd> segments, bool writable) {
  // Before Linux 6.7 a write-sealed memfd cannot be mapped shared, even read-only. A private
  // mapping that is never written uses the same pages.
  const int protection = writable ? PROT_READ | PROT_WRITE : PROT_READ;
  const int flags = MAP_FIXED | (writable ? MAP_SHARED : MAP_PRIVATE);
  std::byte* next = start;
  for (const SegmentFd& segment : segments) {
    if (mmap(next, segment.size, protection, flags, segment.fd, 0) == MAP_FAILED) {
      return SystemFailure("mmap");
    }
    next += segment.size;
  }
  // A forked child's copy of a writable mapping would keep the memory from being sealed.
  if (writable) madvise(start, next - start, MADV_DONTFORK);
  return {};
}

}  // namespace resident

#include "server/model/arrangement.h"

#include <algorithm>

namespace resident::server {

uint64_t Arrangement::PositionOf(uint64_t offset) const {
  return is_canonical() ? offset : RunsOf({offset, 1}).front().position;
}

std::vector<Arrangement::Run> Arrangement::RunsOf(const ByteRange& range) const {
  if (is_canonical()) return {{range, range.offset}};
  std::vector<Run> runs;
  auto next = std::ranges::upper_bound(extents, range.offset, {}, &Extent::offset);
  for (uint64_t at = range.offset; at < range.end(); at = runs.back().end()) {
    const Extent& extent = *std::prev(next);
    const uint64_t end = next == extents.end() ? range.end() : (next++)->offset;
    runs.push_back({{at, std::min(end, range.end()) - at}, extent.position + at - extent.offset});
  }
  return runs;
}

}  // namespace resident::server

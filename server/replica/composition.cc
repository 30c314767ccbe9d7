#include "server/replica/composition.h"

#include "common/id.h"
#include "server/device/composite_buffer.h"

namespace resident::server {

Part NewPart(BufferPtr buffer, uint64_t size, const std::string& origin) {
  const std::string id = RandomToken();
  return {id, origin.empty() ? id : origin, size, std::move(buffer)};
}

std::pair<size_t, uint64_t> Composition::Locate(uint64_t position) const {
  size_t index = 0;
  while (index + 1 < parts.size() && position >= parts[index].buffer->footprint()) {
    position -= parts[index++].buffer->footprint();
  }
  return {index, position};
}

BufferPtr Composition::Join() const {
  if (arrangement.is_canonical()) return parts.front().buffer;
  std::vector<BufferPtr> buffers;
  buffers.reserve(parts.size());
  for (const Part& part : parts) buffers.push_back(part.buffer);
  return NewCompositeBuffer(std::move(buffers), arrangement);
}

}  // namespace resident::server

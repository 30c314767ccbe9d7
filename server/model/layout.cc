#include "server/model/layout.h"

namespace resident::server {

uint64_t Layout::Append(Tensor tensor) {
  tensor.offset = RoundUp(size, kAlignment);
  size = tensor.offset + tensor.size;
  return tensors.emplace_back(std::move(tensor)).offset;
}

}  // namespace resident::server

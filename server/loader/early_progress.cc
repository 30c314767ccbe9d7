#include "server/loader/early_progress.h"

#include <map>

namespace resident::server {

BlockOrder OrderWith(std::span<const std::string> first, const Layout& layout) {
  if (first.empty()) return {};
  std::map<std::string_view, const Tensor*> unplaced;
  for (const Tensor& tensor : layout.tensors) unplaced[tensor.name] = &tensor;
  BlockOrder order;
  std::vector<bool> placed(BlocksIn(layout.size));
  const auto place = [&](uint64_t offset, uint64_t size) {
    for (uint64_t block = offset / kBlockSize; size && block < BlocksIn(offset + size); ++block) {
      if (!placed[block]) order.push_back(block);
      placed[block] = true;
    }
  };
  for (const std::string& name : first) {
    if (const auto named = unplaced.extract(name))
      place(named.mapped()->offset, named.mapped()->size);
  }
  place(0, layout.size);
  return order;
}

Status Announcer::Written(uint64_t block) {
  if (block < written_.size()) written_[block] = true;
  if (!early_.is_watched() || unheeded_++ > 0) return {};
  for (uint64_t heeded = 1; heeded > 0; heeded = unheeded_ -= heeded) RETURN_IF_ERROR(CatchUp());
  return {};
}

Status Announcer::CatchUp() {
  const uint64_t before = count_;
  while (count_ + 1 < written_.size() && written_[early_.BlockAt(count_)]) ++count_;
  if (count_ == before) return {};
  return confirm_().transform([this] { early_.Announce(count_ * kBlockSize); });
}

}  // namespace resident::server

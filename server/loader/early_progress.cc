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

Status ProgressPublisher::MarkWritten(uint64_t block) {
  if (block < written_.size()) written_[block] = true;
  if (!early_.is_watched() || pending_++ > 0) return {};
  for (uint64_t handled = 1; handled > 0; handled = pending_ -= handled) {
    RETURN_IF_ERROR(PublishWrittenPrefix());
  }
  return {};
}

Status ProgressPublisher::PublishWrittenPrefix() {
  const uint64_t before = published_blocks_;
  while (published_blocks_ + 1 < written_.size() && written_[early_.BlockAt(published_blocks_)]) {
    ++published_blocks_;
  }
  if (published_blocks_ == before) return {};
  return confirm_().transform([this] { early_.Publish(published_blocks_ * kBlockSize); });
}

}  // namespace resident::server

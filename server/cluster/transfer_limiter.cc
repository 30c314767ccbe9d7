#include "server/cluster/transfer_limiter.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace resident::server {

Result<Owned<TransferLimiter*>> TransferLimiter::BeginRead(const std::string& node,
                                                           const std::string& content) {
  const MutexLock lock(mutex_);
  DropEnded();
  if (!Admits(node, content))
    return Fail(kTooManyRequests, "it is busy with transfers to other nodes");
  Transfer& transfer = transfers_[{node, content}];
  ++transfer.reads;
  return Owned<TransferLimiter*>(this, [&transfer](TransferLimiter* limiter) {
    const MutexLock leaving(limiter->mutex_);
    --transfer.reads;
    transfer.last_read_ended = limiter->clock_();
  });
}

bool TransferLimiter::IsBusyFor(const std::string& node, const std::string& content) {
  const MutexLock lock(mutex_);
  DropEnded();
  return !Admits(node, content);
}

bool TransferLimiter::Admits(const std::string& node, const std::string& content) const {
  if (transfers_.contains({node, content})) return true;
  const auto keys = transfers_ | std::views::keys;
  auto nodes = keys | std::views::keys | std::ranges::to<std::set>();
  nodes.insert(node);
  return nodes.size() <= kMaxNodes &&
         std::cmp_less(std::ranges::count(keys | std::views::values, content), kMaxNodesOfAContent);
}

size_t TransferLimiter::transfer_count() {
  const MutexLock lock(mutex_);
  DropEnded();
  return transfers_.size();
}

void TransferLimiter::DropEnded() {
  std::erase_if(transfers_, [now = clock_()](const auto& entry) {
    return entry.second.reads == 0 && entry.second.last_read_ended + kLinger <= now;
  });
}

}  // namespace resident::server

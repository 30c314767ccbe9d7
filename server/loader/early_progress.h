#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "common/error.h"
#include "server/model/layout.h"

namespace resident::server {

// A replica's blocks, in the order in which they are loaded. Empty for their own.
using BlockOrder = std::vector<uint32_t>;

// The blocks of the tensors called `first`, and then the others.
BlockOrder OrderWith(std::span<const std::string> first, const Layout& layout);

// How much of a load early readers may use. Thread-safe.
class EarlyProgress {
 public:
  // Before the load begins.
  void Arrange(BlockOrder order) { order_ = std::move(order); }

  const BlockOrder& order() const { return order_; }
  uint64_t BlockAt(uint64_t place) const { return place < order_.size() ? order_[place] : place; }

  // It costs a load waits, so that counts only once somebody watches.
  void Watch() { watched_ = true; }
  bool is_watched() const { return watched_; }

  // Whole blocks from the start of the order. The last is never among them.
  uint64_t bytes() const { return bytes_; }
  void Announce(uint64_t bytes) { bytes_ = std::max(bytes_.load(), bytes); }

  // Nothing until the load has ended.
  std::optional<Status> outcome() const { return ended_ ? std::optional(outcome_) : std::nullopt; }
  void End(Status outcome) {
    outcome_ = std::move(outcome);
    ended_ = true;
  }

 private:
  BlockOrder order_;
  std::atomic<bool> watched_ = false;
  std::atomic<uint64_t> bytes_ = 0;
  Status outcome_;
  std::atomic<bool> ended_ = false;
};

// One load's side of that: it learns of blocks in any order, and announces them in theirs.
// Thread-safe.
class Announcer {
 public:
  // `confirm` makes sure of all that has been written so far.
  Announcer(EarlyProgress& early, uint64_t blocks, std::function<Status()> confirm)
      : early_(early), written_(blocks), confirm_(std::move(confirm)) {}

  // One caller at a time stays to announce, also for those who come meanwhile.
  Status Written(uint64_t block);

 private:
  Status CatchUp();

  EarlyProgress& early_;
  std::vector<std::atomic<bool>> written_;
  const std::function<Status()> confirm_;
  std::atomic<uint64_t> unheeded_ = 0;
  uint64_t count_ = 0;  // It is the announcing caller's.
};

}  // namespace resident::server

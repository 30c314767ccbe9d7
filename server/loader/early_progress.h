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

// A replica's block numbers, in the order in which they are loaded. Empty means ascending order.
using BlockOrder = std::vector<uint32_t>;

// Returns the blocks of the tensors named in `first`, followed by all other blocks.
BlockOrder OrderWith(std::span<const std::string> first, const Layout& layout);

// How much of a load early readers may use. Thread-safe.
class EarlyProgress {
 public:
  // Sets the order of the blocks. It must be called before the load begins.
  void Arrange(BlockOrder order) { order_ = std::move(order); }

  const BlockOrder& order() const { return order_; }
  uint64_t BlockAt(uint64_t position) const {
    return position < order_.size() ? order_[position] : position;
  }

  // A load publishes its progress only once it is watched, since publishing waits for the device.
  void Watch() { watched_ = true; }
  bool is_watched() const { return watched_; }

  // The usable bytes, as whole blocks from the start of the order. The last block never counts.
  uint64_t bytes() const { return bytes_; }
  void Publish(uint64_t bytes) { bytes_ = std::max(bytes_.load(), bytes); }

  // Returns nothing until the load has ended.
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

// Advances an EarlyProgress in block order, while a load writes blocks in any order. Thread-safe.
class ProgressPublisher {
 public:
  // `confirm` checks that all blocks written so far are valid and have reached the device.
  ProgressPublisher(EarlyProgress& early, uint64_t blocks, std::function<Status()> confirm)
      : early_(early), written_(blocks), confirm_(std::move(confirm)) {}

  // Records a block. One caller at a time publishes, also for the callers that arrive meanwhile.
  Status MarkWritten(uint64_t block);

 private:
  Status PublishWrittenPrefix();

  EarlyProgress& early_;
  std::vector<std::atomic<bool>> written_;
  const std::function<Status()> confirm_;
  std::atomic<uint64_t> pending_ = 0;  // Calls that the publishing caller has yet to handle.
  uint64_t published_blocks_ = 0;      // Only the caller that is publishing uses it.
};

}  // namespace resident::server

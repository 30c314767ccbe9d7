#pragma once

#include <map>
#include <string>

#include "common/owned.h"
#include "server/base/mutex.h"

namespace resident::server {

// Limits the transfers to other nodes, so that a popular dataset spreads as a tree, and so that
// peers take a bounded share of this node. Thread-safe.
class TransferLimiter {
 public:
  static constexpr size_t kMaxNodesOfAContent = 2;
  static constexpr size_t kMaxNodes = 4;

  // A transfer is many reads. It keeps its place for this long between two of them.
  static constexpr Duration kLinger = std::chrono::milliseconds(500);

  explicit TransferLimiter(Clock clock = Now) : clock_(std::move(clock)) {}

  // Admits one read, which lasts as long as the result. Fails with TOO_MANY_REQUESTS.
  Result<Owned<TransferLimiter*>> BeginRead(const std::string& node, const std::string& content);

  // Whether BeginRead would fail now.
  bool IsBusyFor(const std::string& node, const std::string& content);

  size_t transfer_count();

 private:
  struct Transfer {
    size_t reads = 0;
    Time last_read_ended;
  };

  bool Admits(const std::string& node, const std::string& content) const REQUIRES(mutex_);
  void DropEnded() REQUIRES(mutex_);

  const Clock clock_;
  Mutex mutex_;

  // By node and content.
  std::map<std::pair<std::string, std::string>, Transfer> transfers_ GUARDED_BY(mutex_);
};

}  // namespace resident::server

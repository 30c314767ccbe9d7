#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <string>

#include "common/owned.h"
#include "server/catalog/patience.h"

namespace resident::server {

// The nodes that this one is feeding. There are few seats, so that a popular dataset spreads as a
// tree, and so that peers take a bounded share of this node. Thread-safe.
class Seats {
 public:
  static constexpr size_t kForOneContent = 2;
  static constexpr size_t kInAll = 4;

  // A transfer is many reads, and keeps its seat between them.
  static constexpr Duration kLinger = std::chrono::milliseconds(500);

  explicit Seats(Clock clock = std::chrono::steady_clock::now) : clock_(std::move(clock)) {}

  // For one read. Fails with TOO_MANY_REQUESTS.
  Result<Owned<Seats*>> Take(const std::string& node, const std::string& content);

  size_t taken();

 private:
  struct Seat {
    size_t reads = 0;
    Time left;
  };

  void Vacate();

  const Clock clock_;
  std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, Seat> seats_;  // By node and content.
};

}  // namespace resident::server

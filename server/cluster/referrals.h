#pragma once

#include <algorithm>
#include <deque>
#include <string>
#include <vector>

#include "server/base/mutex.h"

namespace resident::server {

// The nodes that this node has sent data to lately, to which it refers others. Thread-safe.
class Referrals {
 public:
  void Add(const std::string& content, const std::string& address) {
    const Entry entry(content, address);
    const MutexLock lock(mutex_);
    if (address.empty() || std::ranges::contains(newest_first_, entry)) return;
    newest_first_.push_front(entry);
    if (newest_first_.size() > kMaxKept) newest_first_.pop_back();
  }

  std::vector<std::string> For(const std::string& content) const {
    const MutexLock lock(mutex_);
    std::vector<std::string> addresses;
    for (const auto& [sent, address] : newest_first_) {
      if (sent == content && addresses.size() < kMaxGiven) addresses.push_back(address);
    }
    return addresses;
  }

 private:
  using Entry = std::pair<std::string, std::string>;

  static constexpr size_t kMaxKept = 1024;
  static constexpr size_t kMaxGiven = 8;

  mutable Mutex mutex_;
  std::deque<Entry> newest_first_ GUARDED_BY(mutex_);
};

}  // namespace resident::server

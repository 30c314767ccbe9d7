#pragma once

#include <functional>
#include <map>
#include <ranges>
#include <set>
#include <string>
#include <vector>

#include "common/owned.h"
#include "server/base/mutex.h"

namespace resident::server {

// The listeners that want to know when a name may have changed. Thread-safe.
class NameWatchers {
 public:
  using Listener = std::function<void()>;
  using Subscription = Owned<std::multimap<std::string, Listener>::iterator>;

  // The listener is called on the thread that made the change, with no lock held. A call may still
  // come just after the subscription is destroyed.
  Subscription Subscribe(const std::string& name, Listener listener) {
    const MutexLock lock(mutex_);
    return {listeners_.emplace(name, std::move(listener)), [this](auto position) {
              const MutexLock leaving(mutex_);
              listeners_.erase(position);
            }};
  }

  void Notify(const std::string& name) const {
    for (const Listener& listener : ListenersOf(name)) listener();
  }

  std::set<std::string> names() const {
    const MutexLock lock(mutex_);
    return listeners_ | std::views::keys | std::ranges::to<std::set>();
  }

 private:
  std::vector<Listener> ListenersOf(const std::string& name) const {
    const MutexLock lock(mutex_);
    const auto [first, last] = listeners_.equal_range(name);
    return std::ranges::subrange(first, last) | std::views::values | std::ranges::to<std::vector>();
  }

  mutable Mutex mutex_;
  std::multimap<std::string, Listener> listeners_ GUARDED_BY(mutex_);
};

}  // namespace resident::server

#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "server/catalog/catalog.h"

namespace resident::server {

// Does the prefetches that nobody waits for, one at a time and the highest priority first.
// Thread-safe.
class Prefetcher {
 public:
  static constexpr size_t kMaxQueued = 1000;

  // `catalog` must outlive it.
  Prefetcher(Catalog& catalog, std::function<void(const Error&)> on_failure);

  // Fails if the name, the source's header or the device will not do.
  Status Add(const AcquireCommand& command);

 private:
  void Work(const std::stop_token& stop);

  Catalog& catalog_;
  const std::function<void(const Error&)> on_failure_;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<AcquireCommand> queue_;
  std::jthread worker_;
};

}  // namespace resident::server

// Loads that leave no lease.
#pragma once

#include <deque>

#include "server/service/make_resident.h"

namespace resident::server {

// As PrefetchRequest.
struct PrefetchCommand {
  ReplicaQuery query;
  int32_t priority = 0;
};

Result<DatasetPtr> Prefetch(TenantService& service, const PrefetchCommand& command,
                            const CancellationToken& token = {});

// Loads the pinned datasets again, in the background, where an earlier server had them.
void ReloadPinned(TenantService& service);

// Runs the prefetches that nobody waits for, the highest priority first. Prefetches of files run
// one at a time, and so do those from each web server or bucket. Thread-safe.
class PrefetchQueue {
 public:
  static constexpr size_t kMaxQueued = 1000;

  // `service` must outlive the queue. Destroying the queue drops the prefetches that have not
  // begun.
  explicit PrefetchQueue(TenantService& service) : service_(service) {}
  ~PrefetchQueue() { closing_.Cancel(); }

  // Fails at once if the name, the source's headers or the device will not do.
  Status Add(PrefetchCommand command, const CancellationToken& token = {});

 private:
  void RunAll(const std::string& server);

  TenantService& service_;
  CancellationSource closing_;
  Mutex mutex_;
  std::map<std::string, std::deque<PrefetchCommand>> by_server_ GUARDED_BY(mutex_);
  size_t queued_ GUARDED_BY(mutex_) = 0;
  ThreadGroup workers_;
};

}  // namespace resident::server

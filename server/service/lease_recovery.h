#pragma once

#include <set>
#include <string>

#include "server/base/keyed_mutex.h"
#include "server/replica/replica_table.h"

namespace resident::server {

// For a short time after the start, an earlier server's readers may hand their replicas back. Loads
// wait for them meanwhile, so that the device does not end up with two copies. Thread-safe.
class LeaseRecovery {
 public:
  LeaseRecovery(Clock clock, const ReplicaTable& replicas)
      : clock_(std::move(clock)), replicas_(replicas) {}

  // Readers may have these contents. Loads of them wait until the deadline, which is not set yet.
  void Expect(std::set<std::string> content_ids);
  void SetDeadline(Time deadline);

  // Stops expecting anything once the deadline has passed. Returns what was expected until now.
  std::set<std::string> EndIfDue();

  bool IsExpected(const Content& content) const;
  bool expects_any() const;
  Time deadline() const;

  // Waits until a replica is in that place, or no reader is expected to bring one. Unless it
  // `may_wait`, it fails with REPLICA_ABSENT instead. Fails with CANCELLED too.
  Status AwaitReaders(const Content& content, const Placement& placement, bool may_wait,
                      const CancellationToken& token);

  // Readers of one replica hand it back one at a time, so that only the first one's is adopted.
  KeyedMutex::Guard LockReplica(const std::string& id) { return returning_.Lock(id); }

  // Wakes the loads that wait.
  void NotifyAdopted();

 private:
  const Clock clock_;
  const ReplicaTable& replicas_;
  KeyedMutex returning_;

  mutable Mutex mutex_;
  CondVar changed_;
  std::set<std::string> expected_ GUARDED_BY(mutex_);
  Time deadline_ GUARDED_BY(mutex_);
};

}  // namespace resident::server

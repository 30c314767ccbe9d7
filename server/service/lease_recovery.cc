#include "server/service/lease_recovery.h"

namespace resident::server {

void LeaseRecovery::Expect(std::set<std::string> content_ids) {
  const MutexLock lock(mutex_);
  expected_ = std::move(content_ids);
  deadline_ = clock_() + kNever;
}

void LeaseRecovery::SetDeadline(Time deadline) {
  const MutexLock lock(mutex_);
  deadline_ = deadline;
  changed_.NotifyAll();
}

std::set<std::string> LeaseRecovery::EndIfDue() {
  const MutexLock lock(mutex_);
  if (clock_() < deadline_) return {};
  changed_.NotifyAll();
  return std::exchange(expected_, {});
}

bool LeaseRecovery::IsExpected(const Content& content) const {
  const MutexLock lock(mutex_);
  return expected_.contains(content.id());
}

bool LeaseRecovery::expects_any() const {
  const MutexLock lock(mutex_);
  return !expected_.empty();
}

Time LeaseRecovery::deadline() const {
  const MutexLock lock(mutex_);
  return deadline_;
}

Status LeaseRecovery::AwaitReaders(const Content& content, const Placement& placement,
                                   bool may_wait, const CancellationToken& token) {
  // Leases on these two kinds of replica have no receipt.
  if (placement.kind == HandleKind::kCudaIpc || placement.is_cache()) return {};

  const MutexLock lock(mutex_);
  while (expected_.contains(content.id()) && !replicas_.Has(content, placement)) {
    if (!may_wait) {
      return Fail(kReplicaAbsent,
                  "the server has just started, and readers may still bring it back.");
    }
    if (!changed_.Wait(mutex_, token)) return Cancelled();
  }
  return {};
}

void LeaseRecovery::NotifyAdopted() {
  const MutexLock lock(mutex_);
  changed_.NotifyAll();
}

}  // namespace resident::server

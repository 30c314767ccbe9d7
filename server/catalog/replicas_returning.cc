// The part of Replicas that takes back what an earlier server gave.
#include "server/catalog/replicas.h"

namespace resident::server {

void Replicas::Expect(std::set<std::string> content_ids, Duration time) {
  const std::scoped_lock lock(mutex_);
  expected_.merge(content_ids);
  expected_until_ = clock_() + time;
  load_ended_.notify_all();
}

bool Replicas::IsExpected(const Content& content) const {
  const std::scoped_lock lock(mutex_);
  return clock_() < expected_until_ && expected_.contains(content.id());
}

bool Replicas::expects_any() const {
  const std::scoped_lock lock(mutex_);
  return clock_() < expected_until_ && !expected_.empty();
}

Status Replicas::AwaitReturn(const Content& content, const Placement& placement, bool may_wait,
                             const Patience& patience) {
  Lock lock(*this);
  if (may_wait) return WaitForReturn(lock, content, placement, patience);
  if (!MayStillReturn(content, placement)) return {};
  return Fail(kReplicaAbsent, "the server has just started, and readers may still bring it back.");
}

Status Replicas::TakeBack(const Return& returned) {
  const auto& [receipt, version, placement, lifeline, damaged, adopt] = returned;
  Lock lock(*this);
  if (Lease* lease = leases_.Find(receipt.lease)) {
    leases_.Tie(*lease, lifeline);
    return {};
  }
  RETURN_IF_ERROR(CheckMayLease(receipt.lease.tenant));
  if (!by_id_.contains(receipt.replica)) {
    RETURN_IF_ERROR(CheckMayShelve(receipt.owner));
    lock.held.unlock();
    Result<std::unique_ptr<Allotment>> memory = adopt();
    lock.held.lock();
    if (!memory) return Failure(memory.error());
    const auto adopted = Shelve(new Replica{.id = receipt.replica,
                                            .owner = receipt.owner,
                                            .name = receipt.name,
                                            .content = version->content,
                                            .placement = placement,
                                            .begun = clock_(),
                                            .loading = false,
                                            .damaged = damaged,
                                            .memory = *std::move(memory)});
    adopted->errand.early.End({});
    Tell(lock, *adopted, ReplicaEvent::Kind::kAdopted);
    load_ended_.notify_all();
  }
  const LeaseTerms terms{
      .request_id = receipt.request_id, .reader = receipt.reader, .tenant = receipt.lease.tenant};
  leases_.Tie(AddLease(version, by_id_.at(receipt.replica), terms, receipt.lease.text), lifeline);
  return {};
}

std::shared_ptr<Content> Replicas::ContentOf(const std::string& replica) const {
  const std::scoped_lock lock(mutex_);
  const auto found = by_id_.find(replica);
  return found == by_id_.end() ? nullptr : found->second->content;
}

bool Replicas::MayStillReturn(const Content& content, const Placement& placement) const {
  return placement.kind != HandleKind::kCudaIpc && !placement.cache_bytes &&
         expected_.contains(content.id()) && clock_() < expected_until_ &&
         !FindReplica(content, placement);
}

Status Replicas::WaitForReturn(Lock& lock, const Content& content, const Placement& placement,
                               const Patience& patience) {
  return WaitUntil(load_ended_, lock.held, patience,
                   [&] { return !MayStillReturn(content, placement); });
}

}  // namespace resident::server

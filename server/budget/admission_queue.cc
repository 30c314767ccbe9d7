#include "server/budget/admission_queue.h"

#include <algorithm>
#include <ranges>

namespace resident::server {

Error Shortfall::ToError() const {
  if (earlier_requests > 0) {
    return Fail(kOutOfMemory, Count(earlier_requests, "earlier request"),
                earlier_requests == 1 ? " is" : " are", " waiting for this memory")
        .error();
  }
  const char* what = limit == Limit::kQuota    ? "the quota"
                     : limit == Limit::kBudget ? "the budget"
                                               : "memory";
  return Fail(kOutOfMemory, what, " is short by ", ByteSize(bytes)).error();
}

void AdmissionQueue::Earlier::Add(const Entry& entry) {
  ++count;
  blocked += entry.blocked;
  footprint += entry.request.footprint;
  free_bytes += entry.request.free_bytes() + entry.request.margin;
}

AdmissionQueue::Position AdmissionQueue::Push(const MemoryRequest& request,
                                              const SharedUrgency& urgency) {
  return entries_.emplace(entries_.end(), request, urgency);
}

void AdmissionQueue::MarkServed(Entry& entry) {
  for (auto earlier = entries_.begin(); &*earlier != &entry; ++earlier) {
    earlier->overtaken += earlier->blocked;
  }
  entry.served = true;
  entry.blocked = false;
}

std::vector<AdmissionQueue::Entry*> AdmissionQueue::InOrder() {
  // Another thread may raise an urgency at any time, so each is read once, before the sort.
  using Rank = std::pair<bool, decltype(Urgency().rank())>;
  std::vector<std::pair<Rank, Entry*>> ranked;
  for (Entry& entry : entries_) {
    if (entry.served) continue;
    const bool overdue = entry.overtaken >= kMaxOvertaken;
    ranked.emplace_back(Rank(overdue, (overdue ? Urgency() : entry.urgency.urgency()).rank()),
                        &entry);
  }
  std::ranges::stable_sort(ranked, std::greater(), &std::pair<Rank, Entry*>::first);
  return ranked | std::views::values | std::ranges::to<std::vector>();
}

AdmissionQueue::Earlier AdmissionQueue::EarlierThan(Position position) {
  Earlier earlier;
  for (const Entry* entry : InOrder()) {
    if (entry == &*position) break;
    earlier.Add(*entry);
  }
  return earlier;
}

size_t AdmissionQueue::blocked_count() const {
  return std::ranges::count_if(entries_, &Entry::blocked);
}

}  // namespace resident::server

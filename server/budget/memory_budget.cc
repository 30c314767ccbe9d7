#include "server/budget/memory_budget.h"

#include <algorithm>
#include <ranges>

namespace resident::server {
namespace {

// The longest that a decision waits for an allocation or a free in progress, which may hang.
constexpr Duration kSettlingTime = std::chrono::seconds(3);

constexpr Duration kPollInterval = std::chrono::milliseconds(100);

uint64_t Excess(uint64_t a, uint64_t b) { return a - std::min(a, b); }

}  // namespace

class MemoryBudget::ChargeOfSegment final : public SegmentCharge {
 public:
  ChargeOfSegment(MemoryBudget& budget, std::string tenant, uint64_t bytes)
      : budget_(budget), tenant_(std::move(tenant)), bytes_(bytes) {}

  ~ChargeOfSegment() override {
    const MutexLock lock(budget_.mutex_);
    if (is_freeing_) budget_.freeing_ -= bytes_;
    budget_.charged_ -= bytes_;
    budget_.accounts_.at(tenant_).charged -= bytes_;
    budget_.NoteMovement();
  }

  void BeginFreeing() override {
    const MutexLock lock(budget_.mutex_);
    if (std::exchange(is_freeing_, true)) return;
    budget_.freeing_ += bytes_;
    budget_.NoteMovement();
  }

 private:
  MemoryBudget& budget_;
  const std::string tenant_;
  const uint64_t bytes_;
  bool is_freeing_ = false;
};

Result<MemoryBudget::QueuedRequest> MemoryBudget::Enqueue(const MemoryRequest& request,
                                                          const SharedUrgency& urgency) {
  const MutexLock lock(mutex_);
  if (!capacity_) Measure();
  if (limit_ && request.footprint > *limit_) {
    return Fail(kOutOfMemory, "it takes ", ByteSize(request.footprint),
                ", more than the whole budget");
  }
  if (request.quota && request.footprint + request.promised > *request.quota) {
    return Fail(kOutOfMemory, "it takes ", ByteSize(request.footprint + request.promised),
                ", more than the whole quota");
  }
  if (capacity_ && request.free_bytes() > capacity_->total) {
    return Fail(kOutOfMemory, "that is more than the whole device has");
  }
  Account& account = accounts_[request.tenant];
  account.is_bounded = request.tenant.empty() || request.quota;
  return QueuedRequest(account.queue.Push(request, urgency),
                       std::bind_front(&MemoryBudget::Dequeue, this));
}

std::expected<MemoryBudget::Reservation, Shortfall> MemoryBudget::TryReserve(
    const QueuedRequest& queued) {
  AdmissionQueue::Entry& entry = *queued.get();
  const MutexLock lock(mutex_);
  for (const Time limit = Now() + kSettlingTime;; changed_.Wait(mutex_, {}, limit)) {
    Measure();
    const auto earlier = accounts_.at(entry.request.tenant).queue.EarlierThan(queued.get());
    entry.shortfall = ShortfallOf(entry.request, earlier);
    entry.movements = movements_;
    if (entry.shortfall.bytes == 0) return Reserve(entry);

    // An earlier request that is not blocked yet is about to evict, or to give up.
    const bool is_settled = allocating_ + freeing_ == 0 && (!earlier.count || earlier.blocked);
    if (is_settled || Now() >= limit) return std::unexpected(entry.shortfall);
  }
}

std::optional<MemoryBudget::Reservation> MemoryBudget::TryReserveWithoutMargin(
    const QueuedRequest& queued) {
  MemoryRequest request = queued.get()->request;
  request.margin = 0;
  const MutexLock lock(mutex_);
  if (request.needs_margin || queued.get()->movements != movements_) return std::nullopt;

  // What the driver takes beyond the footprint must not come out of a promise.
  const uint64_t promised = PromisesThatBind(request.tenant) + request.promised;
  if ((request.footprint > 0 && promised > 0) || ShortfallOf(request, {}).bytes > 0) {
    return std::nullopt;
  }
  return Reserve(*queued.get());
}

bool MemoryBudget::HasChanged(const QueuedRequest& queued) {
  const MutexLock lock(mutex_);
  return queued.get()->movements != movements_;
}

Status MemoryBudget::AwaitChange(const QueuedRequest& queued, const RequestContext& context) {
  AdmissionQueue::Entry& entry = *queued.get();
  const Time deadline = context.urgency.deadline.value_or(Now());
  const MutexLock lock(mutex_);
  entry.blocked = entry.sleeping = true;
  WakeWaiters();
  while (entry.sleeping && Now() < deadline && !context.cancellation.stop_requested()) {
    const bool polls = poller_ == &entry;
    const Time wake = polls ? std::min(deadline, Now() + kPollInterval) : deadline;
    if (entry.woken.Wait(mutex_, context.cancellation, wake) || !polls) continue;
    Measure();
    WakeWaiters();
  }
  entry.sleeping = false;
  if (poller_ == &entry) {
    poller_ = nullptr;
    WakeWaiters();
  }
  return CheckNotCancelled(context.cancellation);
}

void MemoryBudget::Charge(SegmentSpan segments, Footprint footprint) {
  const MutexLock lock(mutex_);
  ChargeSegments(segments, footprint.get()->tenant);
  EndReservation(*footprint.get());
}

void MemoryBudget::ChargeAdopted(SegmentSpan segments, const std::string& tenant) {
  const MutexLock lock(mutex_);
  ChargeSegments(segments, tenant);
  NoteMovement();
}

MemoryBudget::Usage MemoryBudget::UsageOf(const Tenant& tenant) {
  const MutexLock lock(mutex_);
  Measure();
  if (!tenant.is_operator()) {
    const Account& own = accounts_[tenant.name];
    return {capacity_, tenant.quota, own.charged, PromisedTo(tenant.name),
            own.queue.blocked_count()};
  }
  Usage usage{capacity_, limit_, charged_, ledger_.owed(), 0};
  for (const Account& account : std::views::values(accounts_)) {
    usage.promised += account.unannounced;
    usage.waiting += account.queue.blocked_count();
  }
  return usage;
}

Shortfall MemoryBudget::ShortfallOf(const MemoryRequest& request,
                                    const AdmissionQueue::Earlier& earlier) const {
  Shortfall shortfall{.earlier_requests = earlier.count};
  const auto compare = [&](Shortfall::Limit limit, uint64_t wanted, uint64_t allowed) {
    if (Excess(wanted, allowed) <= shortfall.bytes) return;
    shortfall.bytes = wanted - allowed;
    shortfall.limit = limit;
  };
  const uint64_t footprints = earlier.footprint + request.footprint;
  if (request.quota && request.footprint + request.promised > 0) {
    const uint64_t taken = accounts_.at(request.tenant).charged + PromisedTo(request.tenant);
    compare(Shortfall::Limit::kQuota, taken + footprints + request.promised, *request.quota);
  }
  if (limit_ && request.footprint > 0) {
    compare(Shortfall::Limit::kBudget, charged_ + footprints, *limit_);
  }
  if (capacity_ && request.free_bytes() > 0) {
    const uint64_t claimed =
        allocating_ + margins_ + PromisesThatBind(request.tenant) + earlier.free_bytes;
    compare(Shortfall::Limit::kFreeMemory, claimed + request.free_bytes() + request.margin,
            capacity_->free);
  }
  return shortfall;
}

uint64_t MemoryBudget::PromisedTo(const std::string& tenant) const {
  return accounts_.at(tenant).unannounced + ledger_.OwedTo(tenant, /*with_bounded=*/false);
}

// The promised bytes that `tenant` may not take. Nothing limits the promises of a tenant without a
// quota, so they bind only that tenant's own requests.
uint64_t MemoryBudget::PromisesThatBind(const std::string& tenant) const {
  uint64_t bytes = ledger_.OwedTo(tenant, /*with_bounded=*/true);
  for (const auto& [owner, account] : accounts_) {
    if (owner == tenant || account.is_bounded) bytes += account.unannounced;
  }
  return bytes;
}

MemoryBudget::Reservation MemoryBudget::Reserve(AdmissionQueue::Entry& entry) {
  const MemoryRequest& request = entry.request;
  Account& account = accounts_.at(request.tenant);
  Reservation reservation;
  if (request.promised > 0) {
    reservation.promise = std::make_shared<Promise>(*this, request);
    account.unannounced += request.promised;
  }
  if (request.footprint > 0) {
    reservation.footprint = {std::make_unique<MemoryRequest>(request), [this](const auto& ended) {
                               const MutexLock lock(mutex_);
                               if (ended->footprint > 0) EndReservation(*ended);
                             }};
    charged_ += request.footprint;
    account.charged += request.footprint;
    allocating_ += request.footprint;
    margins_ += request.margin;
  }
  account.queue.MarkServed(entry);
  WakeWaiters();
  return reservation;
}

void MemoryBudget::ChargeSegments(SegmentSpan segments, const std::string& tenant) {
  for (const auto& segment : segments) {
    if (segment->charge) continue;
    segment->charge = std::make_unique<ChargeOfSegment>(*this, tenant, segment->handle.size);
    charged_ += segment->handle.size;
    accounts_[tenant].charged += segment->handle.size;
  }
}

void MemoryBudget::EndReservation(MemoryRequest& request) {
  charged_ -= request.footprint;
  accounts_.at(request.tenant).charged -= request.footprint;
  allocating_ -= std::exchange(request.footprint, 0);
  margins_ -= request.margin;
  NoteMovement();
}

void MemoryBudget::Dequeue(AdmissionQueue::Position position) {
  const MutexLock lock(mutex_);
  const bool was_served = position->served;
  accounts_.at(position->request.tenant).queue.Remove(position);
  if (!was_served) WakeWaiters();
}

// Reads the device's figure of free memory. It releases the mutex meanwhile.
PromiseLedger::ForeignUse MemoryBudget::Measure() {
  for (;;) {
    const uint64_t movements = movements_;
    std::optional<Capacity> capacity;
    uint64_t context = 0;
    {
      const MutexUnlock unlock(mutex_);
      if (device_.has_context()) context = device_.overhead().context;
      capacity = device_.capacity();
    }
    if (movements_ != movements) continue;

    capacity_ = capacity;
    const uint64_t used = capacity ? Excess(capacity->total, capacity->free + context) : 0;
    const PromiseLedger::ForeignUse foreign{
        .least = Excess(used, charged_ + margins_),
        .most = Excess(used, charged_ - allocating_ - freeing_)};
    ledger_.Observe(foreign, clock_());
    return foreign;
  }
}

void MemoryBudget::NoteMovement() {
  ++movements_;
  WakeWaiters();
}

// Wakes the sleeping requests that fit now. After any change it also wakes the first of each queue,
// which may have something to evict, and one that was first, which must withdraw its eviction. It
// sees to it that one of the requests that go on sleeping is the poller.
void MemoryBudget::WakeWaiters() {
  changed_.NotifyAll();
  for (Account& account : std::views::values(accounts_)) {
    AdmissionQueue::Earlier earlier;
    for (AdmissionQueue::Entry* entry : account.queue.InOrder()) {
      if (entry->sleeping) {
        const Shortfall now = ShortfallOf(entry->request, earlier);
        const bool has_changed = now != entry->shortfall || entry->movements != movements_;
        const bool is_or_was_first = earlier.count == 0 || entry->shortfall.earlier_requests == 0;
        if (now.bytes == 0 || (is_or_was_first && has_changed)) entry->sleeping = false;
        const bool becomes_poller = entry->sleeping && !poller_;
        if (becomes_poller) poller_ = entry;
        if (becomes_poller || !entry->sleeping) entry->woken.NotifyOne();
      }
      earlier.Add(*entry);
    }
  }
}

Promise::~Promise() {
  const MutexLock lock(budget_.mutex_);
  budget_.accounts_.at(tenant_).unannounced -= unannounced_;
  budget_.ledger_.Revoke(id_);
  budget_.NoteMovement();  // Its lease may have left a replica idle.
}

void Promise::Announce(bool revocable) {
  const MutexLock lock(budget_.mutex_);
  const PromiseLedger::ForeignUse foreign = budget_.Measure();
  MemoryBudget::Account& account = budget_.accounts_.at(tenant_);
  const PromiseLedger::Id id = budget_.ledger_.Add(
      {tenant_, account.is_bounded, unannounced_, budget_.clock_() + kLifetime, revocable},
      foreign);
  account.unannounced -= std::exchange(unannounced_, 0);
  if (revocable) id_ = id;
}

}  // namespace resident::server

#pragma once

#include <expected>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "common/owned.h"
#include "server/base/mutex.h"
#include "server/base/request_context.h"
#include "server/budget/admission_queue.h"
#include "server/budget/promise_ledger.h"
#include "server/device/device.h"
#include "server/model/tenant.h"

namespace resident::server {

class Promise;

// Accounts for one device's memory: what replicas take, what callers were promised, and who waits.
// It reserves bytes or returns the shortfall, and never evicts. Other processes allocate too, so
// each decision reads the device's own figure of free memory.
//
// Each tenant has its own queue, so that no tenant can overtake or delay another. The budget must
// outlive everything that it hands out. Thread-safe.
class MemoryBudget {
 public:
  // A request's place in its tenant's queue, which it leaves when this is destroyed.
  using QueuedRequest = Owned<AdmissionQueue::Position>;

  // The bytes that are set aside for a replica while it is being allocated.
  using Footprint = Owned<std::unique_ptr<MemoryRequest>>;

  // Bytes that are set aside. Destroying it gives them back.
  struct Reservation {
    Footprint footprint;
    std::shared_ptr<Promise> promise;  // Null unless the request had promised bytes.
  };

  using SegmentSpan = std::span<const std::shared_ptr<DeviceSegment>>;

  struct Usage {
    std::optional<Capacity> capacity;
    std::optional<uint64_t> limit;
    uint64_t charged;
    uint64_t promised;
    size_t waiting;
  };

  // Replicas may take `limit` bytes in all or, without one, whatever is free.
  MemoryBudget(const Device& device, std::optional<uint64_t> limit, Clock clock)
      : device_(device), limit_(limit), clock_(std::move(clock)) {}

  // Fails with OUT_OF_MEMORY if no eviction and no wait could make the request fit.
  Result<QueuedRequest> Enqueue(const MemoryRequest& request, const SharedUrgency& urgency);

  // Reserves the request's bytes if they fit beside those of the earlier requests. If they do not,
  // it first waits briefly for allocations and frees that are in progress.
  std::expected<Reservation, Shortfall> TryReserve(const QueuedRequest& queued);

  // The last resort of the first request in a queue: reserves its bytes if only the margin is
  // missing, and leaves the decision to the driver.
  std::optional<Reservation> TryReserveWithoutMargin(const QueuedRequest& queued);

  // Whether memory has been allocated or freed since the request's last TryReserve.
  bool HasChanged(const QueuedRequest& queued);

  // Sleeps until another TryReserve is worthwhile, or until the deadline. Fails with CANCELLED.
  Status AwaitChange(const QueuedRequest& queued, const RequestContext& context);

  // Turns a reserved footprint into a charge on each segment that was allocated for it. A segment
  // is charged once, however many replicas share it, and until it is freed.
  void Charge(SegmentSpan segments, Footprint footprint);

  // Charges memory that exists already to `tenant`, whether or not it fits.
  void ChargeAdopted(SegmentSpan segments, const std::string& tenant);

  // The operator gets the whole device's usage. A tenant gets its own, with its quota as the limit.
  Usage UsageOf(const Tenant& tenant);

 private:
  friend class Promise;
  class ChargeOfSegment;

  struct Account {
    AdmissionQueue queue;
    uint64_t charged = 0;
    uint64_t unannounced = 0;  // Promised bytes whose callers have not been answered yet.
    bool is_bounded = false;   // It is the operator's, or has a quota.
  };

  Shortfall ShortfallOf(const MemoryRequest& request, const AdmissionQueue::Earlier& earlier) const
      REQUIRES(mutex_);
  uint64_t PromisedTo(const std::string& tenant) const REQUIRES(mutex_);
  uint64_t PromisesThatBind(const std::string& tenant) const REQUIRES(mutex_);
  Reservation Reserve(AdmissionQueue::Entry& entry) REQUIRES(mutex_);
  void ChargeSegments(SegmentSpan segments, const std::string& tenant) REQUIRES(mutex_);
  void EndReservation(MemoryRequest& request) REQUIRES(mutex_);
  void Dequeue(AdmissionQueue::Position position);
  PromiseLedger::ForeignUse Measure() REQUIRES(mutex_);
  void NoteMovement() REQUIRES(mutex_);
  void WakeWaiters() REQUIRES(mutex_);

  const Device& device_;
  const std::optional<uint64_t> limit_;
  const Clock clock_;

  Mutex mutex_;
  CondVar changed_;
  std::map<std::string, Account> accounts_ GUARDED_BY(mutex_);  // By tenant.
  PromiseLedger ledger_ GUARDED_BY(mutex_);
  std::optional<Capacity> capacity_ GUARDED_BY(mutex_);  // As it was last measured.
  uint64_t charged_ GUARDED_BY(mutex_) = 0;              // Includes `allocating_` and `freeing_`.
  uint64_t allocating_ GUARDED_BY(mutex_) = 0;  // The device's figure may not show these yet.
  uint64_t freeing_ GUARDED_BY(mutex_) = 0;     // The device's figure may show these as free.
  uint64_t margins_ GUARDED_BY(mutex_) = 0;     // The margins of the allocations in progress.
  uint64_t movements_ GUARDED_BY(mutex_) = 0;   // Counts allocations, frees and ended promises.

  // Other processes free memory without telling the server, so one sleeping request polls for all.
  const AdmissionQueue::Entry* poller_ GUARDED_BY(mutex_) = nullptr;
};

// Free memory that is kept for one caller's own allocations.
class Promise {
 public:
  static constexpr Duration kLifetime = std::chrono::minutes(2);

  Promise(MemoryBudget& budget, const MemoryRequest& request)
      : budget_(budget), tenant_(request.tenant), unannounced_(request.promised) {}
  Promise(const Promise&) = delete;
  ~Promise();

  // Call it when the caller is about to be answered. From then on the promise ends when that much
  // has been allocated, after kLifetime or, if it is `revocable`, when this object is destroyed.
  void Announce(bool revocable);

 private:
  MemoryBudget& budget_;
  const std::string tenant_;
  uint64_t unannounced_;
  PromiseLedger::Id id_ = 0;
};

}  // namespace resident::server

#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "server/base/mutex.h"
#include "server/base/worker_pool.h"

namespace resident::server {

// The bytes that a request wants of one device.
struct MemoryRequest {
  uint64_t free_bytes() const { return footprint + promised + spare; }

  uint64_t footprint = 0;     // For a replica. Only this counts against the budget.
  uint64_t promised = 0;      // To be kept free for the caller's own allocations.
  uint64_t spare = 0;         // To be free afterwards, for whoever takes it.
  uint64_t margin = 0;        // What the driver and a new CUDA context may take besides.
  bool needs_margin = false;  // The driver has refused the request once without the margin.
  std::string tenant;
  std::optional<uint64_t> quota;  // The tenant's quota.
};

// Why a request cannot be served yet.
struct Shortfall {
  enum class Limit { kQuota, kBudget, kFreeMemory };

  // An OUT_OF_MEMORY error whose message is the bare cause.
  Error ToError() const;

  bool operator==(const Shortfall&) const = default;

  uint64_t bytes = 0;           // Missing for this request and the earlier ones together.
  Limit limit{};                // The limit that they pass by the most.
  size_t earlier_requests = 0;  // Only a request with none before it may evict.
};

// One tenant's requests for one device's memory. Not thread-safe.
class AdmissionQueue {
 public:
  // A waiting request that this many later ones have overtaken goes first, so that none starves.
  static constexpr int kMaxOvertaken = 8;

  struct Entry {
    const MemoryRequest request;
    const SharedUrgency& urgency;  // It rises when a more urgent reader joins.
    bool blocked = false;          // It has found too little memory, and waits.
    bool served = false;           // It has its reservation, and no longer counts.
    int overtaken = 0;

    // What the request's last attempt found, and the budget's count of allocations and frees then.
    Shortfall shortfall;
    uint64_t movements = 0;

    bool sleeping = false;  // Whoever sees that another attempt is due clears it, and notifies.
    CondVar woken;
  };
  using Position = std::list<Entry>::iterator;

  // The sums over the requests that come before another.
  struct Earlier {
    void Add(const Entry& entry);

    size_t count = 0;
    size_t blocked = 0;
    uint64_t footprint = 0;
    uint64_t free_bytes = 0;
  };

  Position Push(const MemoryRequest& request, const SharedUrgency& urgency);
  void MarkServed(Entry& entry);
  void Remove(Position position) { entries_.erase(position); }

  // The entries that are yet to be served, by priority and then by arrival.
  std::vector<Entry*> InOrder();

  Earlier EarlierThan(Position position);
  size_t blocked_count() const;

 private:
  std::list<Entry> entries_;  // In the order of their arrival.
};

}  // namespace resident::server

#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "common/owned.h"
#include "server/catalog/demand.h"
#include "server/catalog/line.h"
#include "server/catalog/promises.h"
#include "server/device/device.h"
#include "server/model/tenant.h"

namespace resident::server {

class Charge;

// The account of one device's memory: what replicas take of the budget, what callers were promised,
// and who waits. The device's own figure of what is free is the truth, and is read for each
// decision. It must outlive all that it hands out.
//
// Each tenant has a line of its own, so that none can go ahead of another or hold it up.
//
// Thread-safe. It calls no one under its lock, so a charge or a pledge may end under any other.
class Room {
 public:
  struct Share {
    std::unique_ptr<Charge> charge;  // Each is null if the need has no such part.
    std::shared_ptr<Pledge> pledge;
  };

  // Frees replicas of that many bytes or, for as long as its result lives, stands ready to.
  using Evict = std::function<Owned<uint64_t>(uint64_t bytes)>;

  Room(const Device& device, std::optional<uint64_t> budget, Clock clock)
      : device_(device), budget_(budget), clock_(std::move(clock)) {}

  // Makes room, in its turn. Where there is none it waits until the demand's deadline, with the
  // cause as the errand's shortage, and then fails with OUT_OF_MEMORY.
  Result<Share> Take(const Need& need, LoadState& errand, const Demand& demand, const Evict& evict);

  // For memory that is there already, whether or not there is room for it.
  std::unique_ptr<Charge> Admit(const Need& need);

  struct Account {
    std::optional<Capacity> capacity;
    std::optional<uint64_t> budget;
    uint64_t charged;
    uint64_t promised;
    size_t waiting;
  };
  // The operator's is the whole device's. A tenant's has its own part, and its quota as the budget.
  Account AccountOf(const Tenant& tenant);

 private:
  friend class Charge;
  friend class Pledge;

  using Lock = std::unique_lock<std::mutex>;

  struct Lack {
    uint64_t bytes() const { return std::max({of_quota, of_budget, of_memory}); }
    const char* what() const;

    uint64_t of_quota = 0;
    uint64_t of_budget = 0;
    uint64_t of_memory = 0;
  };

  // One tenant's.
  struct Part {
    Line line;
    uint64_t charged = 0;
    uint64_t reserved = 0;
  };

  Result<Line::Place> Join(const Need& need, const LoadState& errand);
  Result<std::optional<Share>> Try(Line::Place place, LoadState& errand, const Demand& demand,
                                   const Evict& evict, Time& settled_by);
  Lack LackFor(const Need& need, const Need& ahead) const;
  bool MayGoWithoutMargin(Need need) const;
  Share Serve(Line::Place place);
  std::unique_ptr<Charge> NewCharge(const Need& need);
  uint64_t PromisedTo(const std::string& tenant) const;
  Promises::Foreign Measure(Lock& lock);
  uint64_t promised() const { return reserved_ + promises_.owed(); }
  void Changed();

  const Device& device_;
  const std::optional<uint64_t> budget_;
  const Clock clock_;

  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t changes_ = 0;
  uint64_t movements_ = 0;            // Those of them that the device's figure may show.
  std::optional<Capacity> capacity_;  // As last measured.
  uint64_t charged_ = 0;
  uint64_t coming_ = 0;  // Of that, what the device may not show yet,
  uint64_t going_ = 0;   // and what it may no longer show.
  uint64_t coming_margins_ = 0;
  uint64_t reserved_ = 0;
  Promises promises_;
  std::map<std::string, Part> parts_;
};

// A replica's part of the account, from before its memory is allocated until that is freed.
class Charge {
 public:
  Charge(Room& room, Need need) : room_(room), need_(std::move(need)) {}
  Charge(const Charge&) = delete;
  ~Charge() { Become(State::kGone); }

  void Allocated() { Become(State::kHeld); }
  void AboutToBeFreed() { Become(State::kGoing); }

 private:
  enum class State { kComing, kHeld, kGoing, kGone };

  void Become(State state);

  Room& room_;
  const Need need_;
  State state_ = State::kComing;
};

// Free memory that is kept for one caller, until this is destroyed at the latest.
class Pledge {
 public:
  static constexpr Duration kLifetime = std::chrono::minutes(2);

  Pledge(Room& room, const Need& need)
      : room_(room), tenant_(need.tenant), reserved_(need.reserved) {}
  Pledge(const Pledge&) = delete;
  ~Pledge();

  // The caller is being told. From now on it also ends when that much has been allocated, or after
  // kLifetime. Only those end it if it `outlasts_this`.
  void Announce(bool outlasts_this);

 private:
  void Unreserve();

  Room& room_;
  const std::string tenant_;
  uint64_t reserved_;
  Promises::Id promise_ = 0;
};

}  // namespace resident::server

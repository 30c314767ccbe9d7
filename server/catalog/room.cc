#include "server/catalog/room.h"

#include <algorithm>
#include <utility>

namespace resident::server {
namespace {

// How long a decision is put off while memory is being allocated or freed, in case that hangs.
constexpr Duration kSettlingTime = std::chrono::seconds(3);

// Other processes free memory without a word.
constexpr Duration kLookInterval = std::chrono::milliseconds(100);

uint64_t Excess(uint64_t a, uint64_t b) { return a - std::min(a, b); }

}  // namespace

Result<Room::Share> Room::Take(const Need& need, LoadState& errand, const Demand& demand,
                               const Evict& evict) {
  ASSIGN_OR_RETURN(const Line::Place place, Join(need, errand));
  bool served = false;
  const Owned<Line::Place> in_line(place, [&](Line::Place left) {
    errand.set_shortage(std::nullopt);
    if (served) return;
    const std::scoped_lock lock(mutex_);
    parts_.at(need.tenant).line.Leave(left, /*served=*/false);
    Changed();
  });
  for (Time settled_by = std::chrono::steady_clock::now() + kSettlingTime;;) {
    ASSIGN_OR_RETURN(std::optional<Share> share, Try(place, errand, demand, evict, settled_by));
    served = share.has_value();
    if (share) return *std::move(share);
    if (errand.shortage()) RETURN_IF_ERROR(Check(demand.patience));
  }
}

std::unique_ptr<Charge> Room::Admit(const Need& need) {
  const std::scoped_lock lock(mutex_);
  return NewCharge(need);
}

Room::Account Room::AccountOf(const Tenant& tenant) {
  Lock lock(mutex_);
  Measure(lock);
  const Part& part = parts_[tenant.name];
  if (!tenant.is_operator()) {
    return {capacity_, tenant.quota, part.charged, PromisedTo(tenant.name), part.line.blocked()};
  }
  size_t waiting = 0;
  for (const auto& [name, other] : parts_) waiting += other.line.blocked();
  return {capacity_, budget_, charged_, promised(), waiting};
}

const char* Room::Lack::what() const {
  if (of_quota == bytes()) return "the quota";
  return of_budget == bytes() ? "the budget" : "memory";
}

// Refuses what no wait would help.
Result<Line::Place> Room::Join(const Need& need, const LoadState& errand) {
  Lock lock(mutex_);
  if (!capacity_) Measure(lock);
  if (budget_ && need.footprint > *budget_) {
    return Fail(kOutOfMemory, "it takes ", ByteSize(need.footprint),
                ", more than the whole budget");
  }
  if (need.quota && need.footprint + need.reserved > *need.quota) {
    return Fail(kOutOfMemory, "it takes ", ByteSize(need.footprint + need.reserved),
                ", more than the whole quota");
  }
  if (capacity_ && need.free_bytes() > capacity_->total) {
    return Fail(kOutOfMemory, "that is more than the whole device has");
  }
  return parts_[need.tenant].line.Join(need, errand);
}

// Gives nothing when something has changed, or it has waited a while for that.
Result<std::optional<Room::Share>> Room::Try(Line::Place place, LoadState& errand,
                                             const Demand& demand, const Evict& evict,
                                             Time& settled_by) {
  Owned<uint64_t> eviction;  // It ends after the lock has.
  Lock lock(mutex_);
  Measure(lock);
  const Line::Ahead ahead = parts_.at(place->need.tenant).line.AheadOf(place);
  const Lack lack = LackFor(place->need, ahead.need);
  if (lack.bytes() == 0) return Serve(place);

  uint64_t seen = changes_;
  const auto has_changed = [&] { return changes_ != seen; };
  const Time now = std::chrono::steady_clock::now();
  const bool in_motion = coming_ + going_ > 0 || (ahead.count > 0 && ahead.blocked == 0);
  if (in_motion && now < settled_by) {
    changed_.wait_until(lock, settled_by, has_changed);
    return std::nullopt;
  }
  if (ahead.count == 0) {
    lock.unlock();
    eviction = evict(lack.bytes());
    lock.lock();
    settled_by = now + kSettlingTime;
    if (has_changed()) return std::nullopt;
    if (MayGoWithoutMargin(place->need)) return Serve(place);
  }

  const Failure shortage =
      ahead.count ? Fail(kOutOfMemory, "the room is kept for ", Count(ahead.count, "request"),
                         " ahead of this one")
                  : Fail(kOutOfMemory, lack.what(), " is short by ", ByteSize(lack.bytes()));
  if (!demand.MayWaitForRoom()) return shortage;
  errand.set_shortage(shortage.error());
  if (!std::exchange(place->blocked, true)) Changed();
  seen = changes_;
  changed_.wait_until(lock, std::min(now + kLookInterval, demand.urgency.deadline.value_or(now)),
                      has_changed);
  settled_by = now + kSettlingTime;
  return std::nullopt;
}

Room::Lack Room::LackFor(const Need& need, const Need& ahead) const {
  Lack lack;
  if (need.quota && need.footprint + need.reserved > 0) {
    const uint64_t taken = parts_.at(need.tenant).charged + PromisedTo(need.tenant);
    lack.of_quota = Excess(taken + ahead.footprint + need.footprint + need.reserved, *need.quota);
  }
  if (budget_ && need.footprint > 0) {
    lack.of_budget = Excess(charged_ + ahead.footprint + need.footprint, *budget_);
  }
  if (capacity_ && need.free_bytes() > 0) {
    const uint64_t spoken_for = coming_ + coming_margins_ + promised() + ahead.free_bytes();
    lack.of_memory = Excess(spoken_for + need.free_bytes() + need.margin, capacity_->free);
  }
  return lack;
}

// The driver then has the last word, unless the margin could come out of a promise.
bool Room::MayGoWithoutMargin(Need need) const {
  if (need.margin_is_sure) return false;
  need.margin = 0;
  return LackFor(need, {}).bytes() == 0 && (need.footprint == 0 || promised() + need.reserved == 0);
}

Room::Share Room::Serve(Line::Place place) {
  const Need need = place->need;
  Part& part = parts_.at(need.tenant);
  Share share;
  if (need.footprint > 0) share.charge = NewCharge(need);
  if (need.reserved > 0) share.pledge = std::make_shared<Pledge>(*this, need);
  reserved_ += need.reserved;
  part.reserved += need.reserved;
  part.line.Leave(place, /*served=*/true);
  Changed();
  return share;
}

std::unique_ptr<Charge> Room::NewCharge(const Need& need) {
  auto charge = std::make_unique<Charge>(*this, need);
  charged_ += need.footprint;
  parts_[need.tenant].charged += need.footprint;
  coming_ += need.footprint;
  coming_margins_ += need.margin;
  return charge;
}

uint64_t Room::PromisedTo(const std::string& tenant) const {
  return parts_.at(tenant).reserved + promises_.OwedTo(tenant);
}

// Lets go of the lock meanwhile.
Promises::Foreign Room::Measure(Lock& lock) {
  for (;;) {
    const uint64_t before = movements_;
    lock.unlock();
    const uint64_t context = device_.has_context() ? device_.overhead().context : 0;
    const std::optional<Capacity> capacity = device_.capacity();
    lock.lock();
    if (movements_ != before) continue;

    capacity_ = capacity;
    const uint64_t used = capacity ? Excess(capacity->total, capacity->free + context) : 0;
    const Promises::Foreign foreign{.least = Excess(used, charged_ + coming_margins_),
                                    .most = Excess(used, charged_ - coming_ - going_)};
    promises_.Observe(foreign, clock_());
    return foreign;
  }
}

void Room::Changed() {
  ++changes_;
  changed_.notify_all();
}

void Charge::Become(State state) {
  const std::scoped_lock lock(room_.mutex_);
  if (state_ == State::kComing) {
    room_.coming_ -= need_.footprint;
    room_.coming_margins_ -= need_.margin;
  }
  if (state_ == State::kGoing) room_.going_ -= need_.footprint;
  if (state == State::kGoing) room_.going_ += need_.footprint;
  if (state == State::kGone) {
    room_.charged_ -= need_.footprint;
    room_.parts_.at(need_.tenant).charged -= need_.footprint;
  }
  state_ = state;
  ++room_.movements_;
  room_.Changed();
}

Pledge::~Pledge() {
  const std::scoped_lock lock(room_.mutex_);
  Unreserve();
  room_.promises_.Revoke(promise_);
  room_.Changed();
}

void Pledge::Announce(bool outlasts_this) {
  Room::Lock lock(room_.mutex_);
  const Promises::Foreign foreign = room_.Measure(lock);
  const Promises::Id promise =
      room_.promises_.Make(tenant_, reserved_, room_.clock_() + kLifetime, foreign);
  Unreserve();
  if (!outlasts_this) promise_ = promise;
}

void Pledge::Unreserve() {
  room_.reserved_ -= reserved_;
  room_.parts_.at(tenant_).reserved -= std::exchange(reserved_, 0);
}

}  // namespace resident::server

// Reading early and paged datasets from a kernel. It is header-only, needs C++17 and sm_70, and for
// a dataset on the host works the same from any thread. See resident_streaming.h for the feed.
//
//   __global__ void Score(resident_feed feed, uint64_t offset, ...) {
//     float row[32];
//     resident::device::Read read(feed, offset, sizeof row, row);
//     DoOtherWork();
//     if (read.Wait() == resident::device::Status::kOk) Use(row);
//   }
//
// Each thread acts alone, so these may be called in divergent code. Every failure is also kept for
// resident_check.
#ifndef RESIDENT_DEVICE_HPP_
#define RESIDENT_DEVICE_HPP_

#include <cstring>

#include "resident_board.hpp"
#include "resident_streaming.h"

namespace resident::device {

enum class Status : uint32_t {
  kOk = 0,
  kPending = 1,
  kOutOfRange = 2,
  // After one of these, whatever would have to wait fails at once.
  kFailed = 3,      // The server could not supply the bytes, and resident_check says why.
  kServerGone = 4,  // It has given no sign of life for a second and a half.
  kTimedOut = 5,    // Nothing came for `wait_timeout_ms`.
  kRingFull = 6,    // For that long, there was no room even to ask.
};

namespace internal {

constexpr uint32_t kSilenceMilliseconds = 1500;
constexpr uint64_t kNanosecondsBetweenLooks = 10'000;

RESIDENT_ANYWHERE Board& BoardOf(const resident_feed& feed) {
  return *static_cast<Board*>(feed.board);
}
RESIDENT_ANYWHERE Ledger& LedgerOf(const resident_feed& feed) {
  return *static_cast<Ledger*>(feed.ledger);
}

RESIDENT_ANYWHERE Status GiveUp(const resident_feed& feed, Status why) {
  uint64_t* fault = &LedgerOf(feed).fault;
  if (Load(fault) == 0 && Exchange(fault, static_cast<uint64_t>(why)) == 0) {
    Store(&BoardOf(feed).fault, static_cast<uint64_t>(why));
  }
  return why;
}

RESIDENT_ANYWHERE Status OutOfRange(const resident_feed& feed) {
  Store(&BoardOf(feed).out_of_range, 1);
  return Status::kOutOfRange;
}

// The board is across the bus, where many reads at once starve the server's copies. So the time of
// the next look only ever rises, however late a thread comes with its `now`.
RESIDENT_ANYWHERE bool TakeTurn(Ledger& ledger, uint64_t now) {
  const uint64_t due = Load(&ledger.next_look);
  return now >= due && TryReplace(&ledger.next_look, due, now + kNanosecondsBetweenLooks);
}

// One thread copies the board's news into the ledger for all. kPending unless waiting is in vain.
RESIDENT_ANYWHERE Status Look(const resident_feed& feed, uint64_t now) {
  Ledger& ledger = LedgerOf(feed);
  if (const uint64_t fault = Load(&ledger.fault)) return static_cast<Status>(fault);
  if (!TakeTurn(ledger, now)) return Status::kPending;
  const Board& board = BoardOf(feed);
  const uint64_t heard = Load(&ledger.heard);
  const auto beat = static_cast<uint32_t>(Load(&board.beat));
  const uint64_t failure = Load(&board.failure);
  Raise(&ledger.arrived, Load(&board.arrived));
  Raise(&ledger.taken, Load(&board.taken));
  if (failure) return GiveUp(feed, Status::kFailed);
  if (Load(&ledger.arrived) == feed.size) return Status::kPending;  // The beat ends with the load.
  if (heard == 0 || beat != static_cast<uint32_t>(heard)) {
    Store(&ledger.heard, Nanoseconds() / 1'000'000 << 32 | beat);
    return Status::kPending;
  }
  const auto silence = static_cast<int32_t>((now / 1'000'000) - (heard >> 32));
  return silence > int32_t{kSilenceMilliseconds} ? GiveUp(feed, Status::kServerGone)
                                                 : Status::kPending;
}

RESIDENT_ANYWHERE uint64_t EntryAt(const resident_feed& feed, uint64_t offset) {
  return Load(static_cast<const uint64_t*>(feed.table) + (offset >> kPageBits));
}

RESIDENT_ANYWHERE const char* AddressOf(const resident_feed& feed, uint64_t entry,
                                        uint64_t offset) {
  return static_cast<const char*>(feed.slots) + (SlotOf(entry) << kPageBits | offset % kPageSize);
}

// Asks for the page at `offset`, once for each time that it is absent. False if the ring is full.
RESIDENT_ANYWHERE bool Ask(const resident_feed& feed, uint64_t offset) {
  Ledger& ledger = LedgerOf(feed);
  const uint64_t page = offset >> kPageBits;
  uint64_t* asked = reinterpret_cast<uint64_t*>(&ledger + 1) + page;
  const uint64_t entry = EntryAt(feed, offset);
  if (entry & kPresent || Load(asked) == (entry | kPresent)) return true;
  const uint64_t limit = Load(&ledger.taken) + kRingSize;
  if (Load(&ledger.claims) >= limit) return false;
  if (Exchange(asked, entry | kPresent) == (entry | kPresent)) return true;
  if (Add(&ledger.claims, 1) >= limit) {
    Add(&ledger.claims, ~uint64_t{0});
    Store(asked, 0);
    return false;
  }
  const uint64_t ticket = Add(&ledger.tickets, 1);
  Store(&BoardOf(feed).ring[ticket % kRingSize], RequestFor(ticket, page));
  return true;
}

template <typename Unit>
RESIDENT_ANYWHERE bool CopyAs(const char* from, uint64_t size, char* to) {
  if ((reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to) | size) % sizeof(Unit)) {
    return false;
  }
  for (uint64_t at = 0; at < size; at += sizeof(Unit)) {
    const Unit unit = LoadData(reinterpret_cast<const Unit*>(from + at));
    memcpy(__builtin_assume_aligned(to + at, sizeof unit), &unit, sizeof unit);
  }
  return true;
}

// Copies from within one page. False if that is absent, or went meanwhile.
RESIDENT_ANYWHERE bool TryCopy(const resident_feed& feed, uint64_t offset, uint64_t size,
                               char* to) {
  const uint64_t entry = EntryAt(feed, offset);
  if (!(entry & kPresent)) return false;
  const char* from = AddressOf(feed, entry, offset);
  if (!CopyAs<Wide>(from, size, to) && !CopyAs<uint32_t>(from, size, to)) {
    CopyAs<unsigned char>(from, size, to);
  }
  Fence();
  return EntryAt(feed, offset) == entry;
}

RESIDENT_ANYWHERE bool IsPagedRange(const resident_feed& feed, uint64_t offset, uint64_t size) {
  return feed.table && offset <= feed.size && size <= feed.size - offset;
}

}  // namespace internal

// ---- Early datasets ----

// As resident_get_arrived, a few microseconds ago. What it counts may be read.
RESIDENT_ANYWHERE uint64_t Arrived(const resident_feed& feed) {
  uint64_t* known = &internal::LedgerOf(feed).arrived;
  if (internal::Load(known) < feed.size) internal::Look(feed, internal::Nanoseconds());
  const uint64_t arrived = internal::Load(known);
  internal::Fence();
  return arrived;
}

// Waits for what resident_get_milestone gave.
RESIDENT_ANYWHERE Status WaitFor(const resident_feed& feed, uint64_t milestone) {
  if (feed.table || milestone > feed.size) return internal::OutOfRange(feed);
  for (uint64_t seen = 0, since = internal::Nanoseconds();; internal::Pause()) {
    const uint64_t fault = internal::Load(&internal::LedgerOf(feed).fault);
    const uint64_t arrived = Arrived(feed);
    if (arrived >= milestone) return Status::kOk;
    if (fault) return static_cast<Status>(fault);
    const uint64_t now = internal::Nanoseconds();
    if (arrived != seen) since = now;
    if (now - since > feed.timeout_ns) return internal::GiveUp(feed, Status::kTimedOut);
    seen = arrived;
  }
}

// ---- Paged datasets. An offset counts from the dataset's start, as a tensor's does. ----

// Asks for a range's pages. It is a hint, so kOutOfRange and kRingFull here only mean that pages
// were left out, and are not kept for resident_check.
RESIDENT_ANYWHERE Status Prefetch(const resident_feed& feed, uint64_t offset, uint64_t size) {
  using namespace internal;
  if (!IsPagedRange(feed, offset, size)) return Status::kOutOfRange;
  uint64_t since = 0;
  for (uint64_t at = offset; at < offset + size; at = (at | (kPageSize - 1)) + 1) {
    for (; !Ask(feed, at); Pause()) {  // The next look may show that there is room after all.
      const uint64_t now = Nanoseconds();
      if (since == 0) since = now;
      if (now - since > 2 * kNanosecondsBetweenLooks) return Status::kRingFull;
      if (const Status seen = Look(feed, now); seen != Status::kPending) return seen;
    }
  }
  return Status::kOk;
}

// One thread's copy of a range into memory of its own, which holds any bytes until the status is
// kOk. It pins nothing, so it may be dropped at any time. The feed must outlive it.
class Read {
 public:
  Read() = default;

  // Asks for the pages that are absent.
  RESIDENT_ANYWHERE Read(const resident_feed& feed, uint64_t offset, uint64_t size, void* to)
      : feed_(&feed), offset_(offset), left_(size), to_(static_cast<char*>(to)), unseen_(true) {
    using namespace internal;
    status_ = IsPagedRange(feed, offset, size) ? Status::kPending : OutOfRange(feed);
    if (status_ == Status::kPending) AskAhead();
  }

  // Copies what has come, and never waits.
  RESIDENT_ANYWHERE Status Poll() {
    using namespace internal;
    if (status_ != Status::kPending) return status_;
    while (left_ > 0) {
      const uint64_t room = kPageSize - (offset_ % kPageSize);
      const uint64_t part = left_ < room ? left_ : room;
      if (!TryCopy(*feed_, offset_, part, to_)) return status_ = Miss();
      offset_ += part;
      to_ += part;
      left_ -= part;
      last_miss_ = waited_ = 0;
    }
    return status_ = Status::kOk;
  }

  RESIDENT_ANYWHERE Status Wait() {
    while (Poll() == Status::kPending) internal::Pause();
    return status_;
  }

  // As of the last Poll.
  RESIDENT_ANYWHERE Status status() const { return status_; }

 private:
  friend RESIDENT_ANYWHERE int WaitAny(Read* reads, int count);

  // Few enough that a long read does not push its own pages out of the smallest cache.
  static constexpr uint64_t kPagesAhead = 16;

  RESIDENT_ANYWHERE bool AskAhead() const {
    using namespace internal;
    const uint64_t end =
        offset_ + (left_ / kPageSize < kPagesAhead ? left_ : kPagesAhead * kPageSize);
    for (uint64_t at = offset_; at < end; at = (at | (kPageSize - 1)) + 1) {
      if (!Ask(*feed_, at)) return at > offset_;
    }
    return true;
  }

  RESIDENT_ANYWHERE Status Miss() {
    using namespace internal;
    const bool asked = AskAhead();
    const uint64_t now = Nanoseconds();
    // Time does not count in which the page came and went, or the ring got room, unseen.
    const uint64_t state = (EntryAt(*feed_, offset_) & ~kPresent) | (asked ? kPresent : 0);
    if (last_miss_ != 0 && state == last_state_) waited_ += now - last_miss_;
    last_miss_ = now;
    last_state_ = state;
    if (waited_ <= feed_->timeout_ns) return Look(*feed_, now);
    return GiveUp(*feed_, asked ? Status::kTimedOut : Status::kRingFull);
  }

  const resident_feed* feed_ = nullptr;
  uint64_t offset_ = 0;
  uint64_t left_ = 0;
  char* to_ = nullptr;
  uint64_t waited_ = 0;
  uint64_t last_miss_ = 0;
  uint64_t last_state_ = 0;
  Status status_ = Status::kOk;
  bool unseen_ = false;
};

// The index of a read that has ended, well or badly, and that this has not returned before. It is
// -1 when there is none to wait for.
RESIDENT_ANYWHERE int WaitAny(Read* reads, int count) {
  for (;; internal::Pause()) {
    bool pending = false;
    for (int index = 0; index < count; ++index) {
      Read& read = reads[index];
      if (!read.unseen_) continue;
      pending = read.unseen_ = read.Poll() == Status::kPending;
      if (!pending) return index;
    }
    if (!pending) return -1;
  }
}

}  // namespace resident::device

#endif  // RESIDENT_DEVICE_HPP_

// Reads early and paged datasets from a kernel. It is header-only and requires C++17 and sm_70. For
// a dataset on the host, the same functions work on any thread. resident_streaming.h has the feed.
//
//   __global__ void Score(resident_feed feed, uint64_t offset, ...) {
//     float row[32];
//     resident::device::Read read(feed, offset, sizeof row, row);
//     DoOtherWork();
//     if (read.Wait() == resident::device::Status::kOk) Use(row);
//   }
//
// Threads do not cooperate, so the functions may be called in divergent code. Every failure is also
// recorded for resident_check.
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
  // After any of the failures below, every later operation that would have to wait fails at once.
  kFailed = 3,      // The server could not supply the bytes, and resident_check says why.
  kServerGone = 4,  // The server has sent no heartbeat for a second and a half.
  kTimedOut = 5,    // No data arrived for `wait_timeout_ms`.
  kRingFull = 6,    // The request ring stayed full for `wait_timeout_ms`.
};

namespace internal {

constexpr uint32_t kHeartbeatTimeoutMilliseconds = 1500;
constexpr uint64_t kNanosecondsBetweenLooks = 10'000;

RESIDENT_ANYWHERE Board& BoardOf(const resident_feed& feed) {
  return *static_cast<Board*>(feed.board);
}
RESIDENT_ANYWHERE Ledger& LedgerOf(const resident_feed& feed) {
  return *static_cast<Ledger*>(feed.ledger);
}

RESIDENT_ANYWHERE Status RecordFault(const resident_feed& feed, Status why) {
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

// Returns whether this thread should poll the board now. The board is across the bus, where many
// concurrent reads starve the server's copies. So the time of the next poll only increases, even if
// a thread's `now` is stale.
RESIDENT_ANYWHERE bool TakeTurn(Ledger& ledger, uint64_t now) {
  const uint64_t due = Load(&ledger.next_look);
  return now >= due && TryReplace(&ledger.next_look, due, now + kNanosecondsBetweenLooks);
}

// Lets one thread copy the board's state into the ledger for all threads. Returns kPending unless a
// failure makes further waiting pointless.
RESIDENT_ANYWHERE Status PollBoard(const resident_feed& feed, uint64_t now) {
  Ledger& ledger = LedgerOf(feed);
  if (const uint64_t fault = Load(&ledger.fault)) return static_cast<Status>(fault);
  if (!TakeTurn(ledger, now)) return Status::kPending;
  const Board& board = BoardOf(feed);
  const uint64_t heard = Load(&ledger.heard);
  const auto beat = static_cast<uint32_t>(Load(&board.beat));
  const uint64_t failure = Load(&board.failure);
  Raise(&ledger.arrived, Load(&board.arrived));
  Raise(&ledger.taken, Load(&board.taken));
  if (failure) return RecordFault(feed, Status::kFailed);
  // The heartbeat stops when the load is complete.
  if (Load(&ledger.arrived) == feed.size) return Status::kPending;
  if (heard == 0 || beat != static_cast<uint32_t>(heard)) {
    Store(&ledger.heard, Nanoseconds() / 1'000'000 << 32 | beat);
    return Status::kPending;
  }
  const auto silence = static_cast<int32_t>((now / 1'000'000) - (heard >> 32));
  return silence > int32_t{kHeartbeatTimeoutMilliseconds} ? RecordFault(feed, Status::kServerGone)
                                                          : Status::kPending;
}

RESIDENT_ANYWHERE uint64_t EntryAt(const resident_feed& feed, uint64_t offset) {
  return Load(static_cast<const uint64_t*>(feed.table) + (offset >> kPageBits));
}

RESIDENT_ANYWHERE const char* AddressOf(const resident_feed& feed, uint64_t entry,
                                        uint64_t offset) {
  return static_cast<const char*>(feed.slots) + (SlotOf(entry) << kPageBits | offset % kPageSize);
}

// Requests the page at `offset`, at most once each time that it is absent. Returns false if the
// request ring is full.
RESIDENT_ANYWHERE bool RequestPage(const resident_feed& feed, uint64_t offset) {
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

// Copies a range within one page. Returns false if the page is absent or was evicted during the
// copy.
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

// Returns what resident_get_arrived returned a few microseconds ago. The bytes that it counts may
// be read.
RESIDENT_ANYWHERE uint64_t Arrived(const resident_feed& feed) {
  uint64_t* known = &internal::LedgerOf(feed).arrived;
  if (internal::Load(known) < feed.size) internal::PollBoard(feed, internal::Nanoseconds());
  const uint64_t arrived = internal::Load(known);
  internal::Fence();
  return arrived;
}

// Waits for a milestone from resident_get_milestone.
RESIDENT_ANYWHERE Status WaitFor(const resident_feed& feed, uint64_t milestone) {
  if (feed.table || milestone > feed.size) return internal::OutOfRange(feed);
  for (uint64_t seen = 0, since = internal::Nanoseconds();; internal::Pause()) {
    const uint64_t fault = internal::Load(&internal::LedgerOf(feed).fault);
    const uint64_t arrived = Arrived(feed);
    if (arrived >= milestone) return Status::kOk;
    if (fault) return static_cast<Status>(fault);
    const uint64_t now = internal::Nanoseconds();
    if (arrived != seen) since = now;
    if (now - since > feed.timeout_ns) return internal::RecordFault(feed, Status::kTimedOut);
    seen = arrived;
  }
}

// ---- Paged datasets. An offset counts from the dataset's start, as a tensor's does. ----

// Requests a range's pages. It is a hint, so kOutOfRange and kRingFull here only mean that pages
// were skipped, and are not recorded for resident_check.
RESIDENT_ANYWHERE Status Prefetch(const resident_feed& feed, uint64_t offset, uint64_t size) {
  using namespace internal;
  if (!IsPagedRange(feed, offset, size)) return Status::kOutOfRange;
  uint64_t since = 0;
  for (uint64_t at = offset; at < offset + size; at = (at | (kPageSize - 1)) + 1) {
    for (; !RequestPage(feed, at);
         Pause()) {  // The next poll may show that the ring has space again.
      const uint64_t now = Nanoseconds();
      if (since == 0) since = now;
      if (now - since > 2 * kNanosecondsBetweenLooks) return Status::kRingFull;
      if (const Status seen = PollBoard(feed, now); seen != Status::kPending) return seen;
    }
  }
  return Status::kOk;
}

// One thread's asynchronous copy of a range into its own buffer. The buffer's contents are
// undefined until the status is kOk. A Read pins nothing, so it may be dropped at any time. The
// feed must outlive it.
class Read {
 public:
  Read() = default;

  // Starts the read by requesting the pages that are absent.
  RESIDENT_ANYWHERE Read(const resident_feed& feed, uint64_t offset, uint64_t size, void* to)
      : feed_(&feed), offset_(offset), left_(size), to_(static_cast<char*>(to)), unreported_(true) {
    using namespace internal;
    status_ = IsPagedRange(feed, offset, size) ? Status::kPending : OutOfRange(feed);
    if (status_ == Status::kPending) RequestAhead();
  }

  // Copies the pages that have arrived, without waiting.
  RESIDENT_ANYWHERE Status Poll() {
    using namespace internal;
    if (status_ != Status::kPending) return status_;
    while (left_ > 0) {
      const uint64_t left_in_page = kPageSize - (offset_ % kPageSize);
      const uint64_t part = left_ < left_in_page ? left_ : left_in_page;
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

  // Returns the status as of the last Poll.
  RESIDENT_ANYWHERE Status status() const { return status_; }

 private:
  friend RESIDENT_ANYWHERE int WaitAny(Read* reads, int count);

  // Small enough that a long read does not evict its own pages from the smallest cache.
  static constexpr uint64_t kPagesAhead = 16;

  RESIDENT_ANYWHERE bool RequestAhead() const {
    using namespace internal;
    const uint64_t end =
        offset_ + (left_ / kPageSize < kPagesAhead ? left_ : kPagesAhead * kPageSize);
    for (uint64_t at = offset_; at < end; at = (at | (kPageSize - 1)) + 1) {
      if (!RequestPage(*feed_, at)) return at > offset_;
    }
    return true;
  }

  RESIDENT_ANYWHERE Status Miss() {
    using namespace internal;
    const bool asked = RequestAhead();
    const uint64_t now = Nanoseconds();
    // An interval does not count as waiting if, between two polls, the page arrived and was evicted
    // again or the ring gained space.
    const uint64_t state = (EntryAt(*feed_, offset_) & ~kPresent) | (asked ? kPresent : 0);
    if (last_miss_ != 0 && state == last_state_) waited_ += now - last_miss_;
    last_miss_ = now;
    last_state_ = state;
    if (waited_ <= feed_->timeout_ns) return PollBoard(*feed_, now);
    return RecordFault(*feed_, asked ? Status::kTimedOut : Status::kRingFull);
  }

  const resident_feed* feed_ = nullptr;
  uint64_t offset_ = 0;
  uint64_t left_ = 0;
  char* to_ = nullptr;
  uint64_t waited_ = 0;
  uint64_t last_miss_ = 0;
  uint64_t last_state_ = 0;
  Status status_ = Status::kOk;
  bool unreported_ = false;
};

// Waits for a read to succeed or fail, and returns its index. Each read is returned only once.
// Returns -1 when no read is left to wait for.
RESIDENT_ANYWHERE int WaitAny(Read* reads, int count) {
  for (;; internal::Pause()) {
    bool pending = false;
    for (int index = 0; index < count; ++index) {
      Read& read = reads[index];
      if (!read.unreported_) continue;
      pending = read.unreported_ = read.Poll() == Status::kPending;
      if (!pending) return index;
    }
    if (!pending) return -1;
  }
}

}  // namespace resident::device

#endif  // RESIDENT_DEVICE_HPP_

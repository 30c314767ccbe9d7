#include "server/paging/board_poller.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <list>

#include "common/host_mapping.h"

namespace resident::server {
namespace {

using device::internal::Board;
using device::internal::kRingSize;
using device::internal::Load;
using device::internal::Store;

// A GPU cannot wake a thread. After a request the poller spins, and then it sleeps between rounds
// for a fraction of the time that it has been idle.
constexpr Duration kPollerSpinTime = std::chrono::milliseconds(5);
constexpr Duration kLongestSleep = std::chrono::milliseconds(5);
constexpr int kIdleTimePerSleep = 1000;

constexpr Duration kHeartbeatInterval = std::chrono::milliseconds(20);
constexpr size_t kRequestsPerPoll = 64;

enum class PollResult : uint8_t { kIdle, kTookRequests, kFinished };

struct ServedBoard {
  Board& board() const { return *reinterpret_cast<Board*>(mapping.get()); }

  std::move_only_function<PollResult(Board&)> poll;  // It owns the pager or the progress.
  Segment segment;
  Owned<std::byte*> mapping;
  Owned<ServedBoard*>
      registration;  // It comes last, so that polling ends before the rest is freed.
};

// The file is sealed, since a reader could otherwise crash the server by truncating it.
Result<Segment> CreateBoardSegment() {
  Fd file(memfd_create("board", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), sizeof(Board)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return SystemFailure("memfd_create");
  }
  return Segment{sizeof(Board), std::move(file)};
}

template <size_t kSize>
void WriteText(char (&to)[kSize], std::string_view text) {  // NOLINT(*-c-arrays)
  to[text.copy(to, kSize - 1)] = '\0';
}

void WriteHeartbeat(Board& board, Time now) {
  Store(&board.beat, now.time_since_epoch() / std::chrono::milliseconds(1));
}

PollResult WriteFailure(Board& board, const Error& error) {
  WriteText(board.reason, error.reason);
  WriteText(board.message, Printable(error.message, sizeof(Board::message) - 8));
  Store(&board.failure, std::to_underlying(error.code));
  return PollResult::kFinished;
}

}  // namespace

// The polling thread and its boards. The poller and each board own it, and its thread owns nothing.
class BoardPoller::Loop : public std::enable_shared_from_this<Loop> {
 public:
  Result<std::shared_ptr<const Segment>> Add(decltype(ServedBoard::poll) poll) {
    const auto served = std::make_shared<ServedBoard>(std::move(poll));
    ASSIGN_OR_RETURN(served->segment, CreateBoardSegment());
    ASSIGN_OR_RETURN(
        served->mapping,
        MapHostSegments({{{served->segment.descriptor.get(), sizeof(Board)}}}, /*writable=*/true));
    WriteHeartbeat(served->board(), Now());
    if (served->poll(served->board()) != PollResult::kFinished) RETURN_IF_ERROR(Register(*served));
    return std::shared_ptr<const Segment>(served, &served->segment);
  }

 private:
  Status Register(ServedBoard& served) try {
    served.registration = {&served, std::bind_front(&Loop::Unregister, shared_from_this())};
    ++lock_waiters_;
    const MutexLock lock(mutex_);
    --lock_waiters_;
    if (!thread_.joinable()) thread_ = std::jthread(std::bind_front(&Loop::Run, this));
    boards_.push_back(&served);
    spin_until_ = std::max(spin_until_, Now());
    board_added_.NotifyOne();
    return {};
  } catch (const std::system_error& refusal) {
    return Fail(kSystemFailed, "cannot start a thread: ", refusal.what());
  }

  void Unregister(ServedBoard* served) {
    ++lock_waiters_;
    const MutexLock lock(mutex_);
    --lock_waiters_;
    boards_.remove(served);
  }

  void Run(const CancellationToken& stop) {
    const MutexLock lock(mutex_);
    for (Time next_heartbeat; !stop.stop_requested();) {
      const Time now = Now();
      if (now >= next_heartbeat) {
        for (const ServedBoard* served : boards_) WriteHeartbeat(served->board(), now);
        next_heartbeat = now + kHeartbeatInterval;
      }
      PollBoards(now);
      if (boards_.empty()) {
        board_added_.Wait(mutex_, stop);
      } else if (now >= spin_until_) {
        const Duration idle = now - spin_until_ + kPollerSpinTime;
        board_added_.Wait(mutex_, stop, Now() + std::min(idle / kIdleTimePerSleep, kLongestSleep));
      } else {
        const MutexUnlock unlock(mutex_);
        do std::this_thread::yield();
        while (lock_waiters_ > 0 && Now() < next_heartbeat);
      }
    }
  }

  // A board that had requests moves to the back, so that the readers of a full pager take turns.
  void PollBoards(Time now) REQUIRES(mutex_) {
    auto next = boards_.begin();
    for (size_t left = boards_.size(); left > 0; --left) {
      const auto served = next++;
      const PollResult result = (*served)->poll((*served)->board());
      if (result == PollResult::kTookRequests) {
        boards_.splice(boards_.end(), boards_, served);
        spin_until_ = now + kPollerSpinTime;
      } else if (result == PollResult::kFinished) {
        boards_.erase(served);
      }
    }
  }

  Mutex mutex_;
  std::atomic<int> lock_waiters_ = 0;  // The spinning thread lets these have `mutex_` first.
  CondVar board_added_;
  std::list<ServedBoard*> boards_ GUARDED_BY(mutex_);
  Time spin_until_ GUARDED_BY(mutex_);
  std::jthread thread_ GUARDED_BY(mutex_);
};

BoardPoller::BoardPoller() : loop_(std::make_shared<Loop>()) {}

Result<std::shared_ptr<const Segment>> BoardPoller::AddForLoad(
    std::shared_ptr<const EarlyProgress> progress, uint64_t size, std::string receipt) {
  if (receipt.size() >= sizeof(Board::receipt)) receipt.clear();
  return loop_->Add(
      [progress = std::move(progress), size, receipt = std::move(receipt)](Board& board) {
        Store(&board.arrived, progress->bytes());
        const std::optional<Status> outcome = progress->outcome();
        if (!outcome) return PollResult::kIdle;
        if (!*outcome) return WriteFailure(board, outcome->error());
        WriteText(board.receipt, receipt);
        Store(&board.receipt_size, receipt.size());
        Store(&board.arrived, size);
        return PollResult::kFinished;
      });
}

Result<std::shared_ptr<const Segment>> BoardPoller::AddForPages(std::shared_ptr<Pager> pager) {
  return loop_->Add([pager = std::move(pager), taken = uint64_t{0}](Board& board) mutable {
    if (const std::optional<Error> failure = pager->failure()) return WriteFailure(board, *failure);
    if (pager->is_queue_full()) return PollResult::kIdle;
    std::array<uint64_t, kRequestsPerPoll> pages;  // NOLINT(*-member-init)
    size_t count = 0;
    for (; count < pages.size(); ++count, ++taken) {
      const uint64_t request = Load(&board.ring[taken % kRingSize]);
      pages[count] = static_cast<uint32_t>(request);
      if (request != device::internal::RequestFor(taken, pages[count])) break;
    }
    if (count == 0) return PollResult::kIdle;
    pager->Request({pages.data(), count});
    Store(&board.taken, taken);
    return PollResult::kTookRequests;
  });
}

}  // namespace resident::server

#include "server/paging/board_poller.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>

#include "common/host_mapping.h"

namespace resident::server {
namespace {

using device::internal::Board;
using device::internal::kRingSize;
using device::internal::Load;
using device::internal::Store;
using std::chrono::steady_clock;

// A GPU cannot wake a thread. After a request the usher spins, and then naps for a part of the time
// that it has been quiet.
constexpr std::chrono::milliseconds kUshersSpin{5};
constexpr std::chrono::nanoseconds kLongestNap = std::chrono::milliseconds(1);
constexpr int kNapsInTheQuiet = 1000;

constexpr size_t kRequestsATurn = 64;

template <size_t kSize>
void WriteText(char (&to)[kSize], std::string_view text) {  // NOLINT(*-c-arrays)
  to[text.copy(to, kSize - 1)] = '\0';
}

}  // namespace

Result<std::unique_ptr<BoardPoller>> BoardPoller::ForLoad(
    std::shared_ptr<const EarlyProgress> early, uint64_t size, std::string receipt) {
  ASSIGN_OR_RETURN(std::unique_ptr<BoardPoller> usher, Open());
  if (receipt.size() >= sizeof(Board::receipt)) receipt.clear();
  auto round = [&self = *usher, early = std::move(early), size, receipt = std::move(receipt)] {
    Board& board = self.board();
    Store(&board.arrived, early->bytes());
    const std::optional<Status> outcome = early->outcome();
    if (!outcome) return News::kNone;
    if (!*outcome) return self.Tell(outcome->error());
    WriteText(board.receipt, receipt);
    Store(&board.receipt_size, receipt.size());
    Store(&board.arrived, size);
    return News::kLast;
  };
  RETURN_IF_ERROR(usher->Start(std::move(round)));
  return usher;
}

Result<std::unique_ptr<BoardPoller>> BoardPoller::ForPages(std::shared_ptr<Pager> pager) {
  ASSIGN_OR_RETURN(std::unique_ptr<BoardPoller> usher, Open());
  RETURN_IF_ERROR(usher->Start(
      [&self = *usher, pager = std::move(pager)] { return self.PassRequests(*pager); }));
  return usher;
}

// Sealed, since the reader could otherwise end the server by cutting it short.
Result<std::unique_ptr<BoardPoller>> BoardPoller::Open() {
  auto usher = std::make_unique<BoardPoller>();
  Segment& segment = usher->segment_;
  segment = {sizeof(Board), Fd(memfd_create("board", MFD_CLOEXEC | MFD_ALLOW_SEALING))};
  const int fd = segment.descriptor.get();
  if (fd < 0 || ftruncate(fd, sizeof(Board)) != 0 ||
      fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return SystemFailure("memfd_create");
  }
  ASSIGN_OR_RETURN(usher->mapping_,
                   MapHostSegments(DescriptorsOf({&segment, 1}), /*writable=*/true));
  return usher;
}

Status BoardPoller::Start(std::move_only_function<News()> round) try {
  Beat();
  if (round() == News::kLast) return {};
  thread_ = std::jthread([this, round = std::move(round)](const std::stop_token& stop) mutable {
    for (auto news = steady_clock::now() - kUshersSpin; !stop.stop_requested();) {
      Beat();
      const News now = round();
      if (now == News::kLast) return;
      if (now == News::kSome) news = steady_clock::now();
      const auto quiet = steady_clock::now() - news;
      if (quiet < kUshersSpin) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::min(quiet / kNapsInTheQuiet, kLongestNap));
      }
    }
  });
  return {};
} catch (const std::system_error& refusal) {
  return Fail(kSystemFailed, "cannot start a thread: ", refusal.what());
}

void BoardPoller::Beat() const {
  Store(&board().beat, steady_clock::now().time_since_epoch() / std::chrono::milliseconds(1));
}

BoardPoller::News BoardPoller::Tell(const Error& error) const {
  WriteText(board().reason, error.reason);
  WriteText(board().message, Printable(error.message, sizeof(Board::message) - 8));
  Store(&board().failure, std::to_underlying(error.code));
  return News::kLast;
}

BoardPoller::News BoardPoller::PassRequests(Pager& pager) {
  if (const std::optional<Error> failure = pager.failure()) return Tell(*failure);
  if (pager.is_busy()) return News::kNone;
  std::array<uint64_t, kRequestsATurn> pages;  // NOLINT(*-member-init)
  size_t count = 0;
  for (; count < pages.size(); ++count, ++taken_) {
    const uint64_t request = Load(&board().ring[taken_ % kRingSize]);
    pages[count] = static_cast<uint32_t>(request);
    if (request != device::internal::RequestFor(taken_, pages[count])) break;
  }
  if (count == 0) return News::kNone;
  pager.Want({pages.data(), count});
  Store(&board().taken, taken_);
  return News::kSome;
}

}  // namespace resident::server

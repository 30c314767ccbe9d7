#pragma once

#include <memory>
#include <string>
#include <thread>

#include "common/owned.h"
#include "server/loader/early_progress.h"
#include "server/paging/pager.h"

namespace resident::server {

// Serves one lease's board from a thread of its own, which waits for nothing, and so its beat says
// that the server lives. The reader can write anything anywhere on the board: only the ring is
// read, and what is there is only ever a page's number.
class BoardPoller {
 public:
  // Tells how far a load of `size` bytes is, and gives the receipt if it succeeds. The thread then
  // ends.
  static Result<std::unique_ptr<BoardPoller>> ForLoad(std::shared_ptr<const EarlyProgress> early,
                                                      uint64_t size, std::string receipt);

  static Result<std::unique_ptr<BoardPoller>> ForPages(std::shared_ptr<Pager> pager);

  const Segment& segment() const { return segment_; }
  device::internal::Board& board() const {
    return *reinterpret_cast<device::internal::Board*>(mapping_.get());
  }

 private:
  enum class News : uint8_t { kNone, kSome, kLast };

  static Result<std::unique_ptr<BoardPoller>> Open();
  Status Start(std::move_only_function<News()> round);
  void Beat() const;
  News Tell(const Error& error) const;
  News PassRequests(Pager& pager);

  Segment segment_;
  Owned<std::byte*> mapping_;
  uint64_t taken_ = 0;
  std::jthread thread_;
};

}  // namespace resident::server

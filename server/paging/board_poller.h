#pragma once

#include <memory>
#include <string>

#include "server/loader/early_progress.h"
#include "server/paging/pager.h"

namespace resident::server {

// Serves the boards of one tenant's leases from one thread, which sleeps while there are none. The
// thread does no I/O, so its heartbeat tells readers that the server is alive. A reader can write
// anything on its board: the poller reads only the ring, and takes only page numbers from it.
//
// A board is served until the last reference to its segment is dropped, even after the poller has
// been destroyed. The thread that drops that reference also releases the board's pager or progress.
// Thread-safe.
class BoardPoller {
 public:
  BoardPoller();

  // Creates a board that shows the progress of a load of `size` bytes, and then its error or the
  // receipt. The board is not polled after the load has ended.
  Result<std::shared_ptr<const Segment>> AddForLoad(std::shared_ptr<const EarlyProgress> progress,
                                                    uint64_t size, std::string receipt);

  // Creates a board whose requests go to `pager`, and that shows the pager's failure.
  Result<std::shared_ptr<const Segment>> AddForPages(std::shared_ptr<Pager> pager);

 private:
  class Loop;

  const std::shared_ptr<Loop> loop_;
};

}  // namespace resident::server

#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <stop_token>

#include "common/digest.h"
#include "server/device/device.h"
#include "server/loader/load_state.h"
#include "server/loader/opened_source.h"
#include "server/loader/worker_pool.h"

namespace resident::server {

// Moves a source's bytes a block at a time, and digests them on the way. One block stays on the
// caller's thread, and more go through the crew. Files that are not in the page cache are read past
// it, unless another load wants them too. A URL has a crew of its own, whose threads mostly wait.
// Thread-safe.
class Loader {
 public:
  // Only a benchmark fixes the `reading`.
  explicit Loader(int threads, std::optional<Reading> reading = {});

  // The processors that this process may use, up to the number that fills a PCIe 5 link.
  static int DefaultThreads();

  Result<OpenedSource> Inspect(const Source& source, const SourceAllowlist& bounds = {}) const {
    return OpenedSource::Of(source, bounds, stop_.get_token());
  }

  struct Options {
    const Digest* expected = nullptr;
    bool will_be_read_again = false;

    // The hashes of the blocks that the upload holds, for a load to go on where another failed. It
    // leaves out those that are as expected, and records the others.
    Digest* arrived = nullptr;
  };

  // Fills `upload`, and adds to the load's count as it goes. Fails with SOURCE_CHANGED if a file
  // changes meanwhile, or at the first block that differs from what is expected.
  Result<Digest> Load(const OpenedSource& source, Upload& upload, LoadState& load,
                      const Options& options);

  // The same, with the bytes going nowhere.
  Result<Digest> Scan(const OpenedSource& source, const Digest* expected, const Urgency& urgency);

  // Makes calls fail soon, those in progress and all later ones.
  void Stop() { stop_.request_stop(); }
  std::stop_token stop_token() const { return stop_.get_token(); }

 private:
  class Job;

  const std::optional<Reading> reading_;
  std::stop_source stop_;
  std::mutex mutex_;
  std::list<Job*> jobs_;
  WorkerPool crew_;
  WorkerPool downloaders_;
};

Failure Stopping();

// The failure of a source whose bytes are no longer those of the version that it gave.
Failure NoLongerTheSame(const Source& source);

}  // namespace resident::server

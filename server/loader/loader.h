#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "common/digest.h"
#include "server/base/quota.h"
#include "server/base/worker_pool.h"
#include "server/device/device.h"
#include "server/loader/load_state.h"
#include "server/loader/opened_source.h"

namespace resident::server {

// Copies a source's bytes a block at a time, and digests them on the way or, for a large local
// source, on the GPU afterwards. A load of one block runs on the caller's thread alone, and a
// larger one also on a pool of workers. Downloads have a pool of their own, whose threads mostly
// wait. Files that are not in the page cache are read with direct I/O, unless another load wants
// them too. Thread-safe.
class Loader {
 public:
  // Only benchmarks and tests pass `reading`, which overrides the loader's choice.
  explicit Loader(int threads, std::optional<Reading> reading = {});

  // Returns how many processors this process may use, up to the number that fills a PCIe 5 link.
  static int DefaultThreads();

  struct Options {
    const Digest* expected = nullptr;
    bool will_be_read_again = false;

    // The hashes of the blocks that the upload already holds, so that a load can resume a failed
    // one. The load skips the blocks that match `expected`, and records the others here.
    Digest* arrived = nullptr;

    // If it is set, the load reads only the blocks for which it is true at that moment, leaves the
    // others' hashes unknown, and shows early readers no progress.
    std::function<bool(uint64_t)> needs_block;

    // It is checked between reads. Only the source's own token interrupts a read that is waiting.
    CancellationToken cancellation;
  };

  // Fills `upload`, and reports its progress in `load`. Fails with SOURCE_CHANGED if a file changes
  // meanwhile or a block differs from the expected digest, and with CANCELLED.
  Result<Digest> Load(const OpenedSource& source, Upload& upload, LoadState& load,
                      const Options& options);

  // Reads and digests a source as Load does, but discards the bytes.
  Result<Digest> Scan(const OpenedSource& source, const Digest* expected,
                      const RequestContext& context);

  // Reads small ranges of a source that can seek, in parallel.
  Result<std::vector<std::string>> ReadSamples(const OpenedSource& source,
                                               std::span<const ByteRange> ranges,
                                               const SharedUrgency& urgency);

 private:
  class Job;

  // What the loads from one kind of source share.
  struct Resources {
    WorkerPool workers;
    Quota staging_buffers;  // Counts those that are held during a read of a source.
  };

  const std::optional<Reading> reading_;
  Mutex mutex_;
  std::list<Job*> jobs_ GUARDED_BY(mutex_);
  Resources local_;
  Resources downloads_;  // Also for compressed archives, which use only their caller's thread.
};

// Returns the error for a source whose bytes no longer match the version that was made from it.
Failure NoLongerTheSame(const Source& source);

}  // namespace resident::server

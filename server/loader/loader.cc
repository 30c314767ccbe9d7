#include "server/loader/loader.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>
#include <random>
#include <ranges>

#include "common/owned.h"
#include "server/base/control_group.h"
#include "server/device/heap_buffer.h"
#include "server/model/content.h"

namespace resident::server {
namespace {

constexpr int kMaxThreads = 16;
constexpr int kConnections = 16;

// A range is long enough that the wait for its reply is a small part of its time, and short enough
// that the last ranges end at about the same time.
constexpr uint64_t kMaxBlocksInARange = 16;

// A load that completes no block or range for this long no longer keeps workers from other loads.
constexpr std::chrono::milliseconds kLocalStallTime{100};
constexpr std::chrono::seconds kDownloadStallTime{1};

// All tenants share a GPU's staging buffers, and a read that hangs keeps its buffer. So one
// loader's local reads hold at most this many, and so do its downloads.
constexpr uint64_t kMaxStagingBuffers = 20;

// A piece is hashed right after its read, while it is in the core's cache and the copy engine is
// busy with earlier blocks. That costs less than hashing any part of a block afterwards.
constexpr uint64_t kPieceSize = 256 << 10;

// A GPU needs about a millisecond to hash any number of blocks, which pays from this many.
constexpr uint64_t kMinBlocksToHashOnDevice = 32;

// Probing the page cache for a cold file costs a disk read, so one probe decides for a region.
constexpr uint64_t kBlocksInARegion = 32;

// A source of one page is not probed, since the probe would take as long as the read.
constexpr uint64_t kMaxUnprobedSize = 4 << 10;

class DiscardingUpload final : public Upload {
 public:
  explicit DiscardingUpload(uint64_t size) : size_(size) {}

  uint64_t size() const override { return size_; }

  Status Write(uint64_t /*offset*/, uint64_t size, const Fill& fill) override {
    return fill({NewHeapBuffer(size).get(), size});
  }

 private:
  uint64_t size_;
};

// Returns how many of a load's `blocks` one step reads.
uint64_t RunLength(Seeking seeking, uint64_t blocks) {
  if (seeking == Seeking::kFree) return 1;
  if (seeking == Seeking::kFromTheStart) return std::max<uint64_t>(blocks, 1);
  return std::clamp<uint64_t>(blocks / kConnections, 1, kMaxBlocksInARange);
}

}  // namespace

// One load. Each step copies a run of blocks, and steps may run in any order and in parallel.
class Loader::Job {
 public:
  Job(Loader& loader, const OpenedSource& source, Upload& upload, LoadState& load,
      const Options& options)
      : fixed_reading_(loader.reading_),
        source_(source),
        upload_(upload),
        load_(load),
        expected_(options.expected),
        needs_block_(options.needs_block),
        cancellation_(options.cancellation),
        seeking_(source.seeking()),
        resources_(seeking_ == Seeking::kFree ? loader.local_ : loader.downloads_),
        run_length_(RunLength(seeking_, BlocksIn(upload.size()))),
        hashes_on_device_(seeking_ == Seeking::kFree &&
                          BlocksIn(upload.size()) >= kMinBlocksToHashOnDevice && upload.CanHash()),
        keep_cached_(options.will_be_read_again),
        regions_((BlocksIn(upload.size()) / kBlocksInARegion) + 1),
        digest_(options.arrived ? *options.arrived : own_digest_),
        publisher_(
            load.early, source.is_piecewise() && !needs_block_ ? BlocksIn(source.layout().size) : 0,
            [&] { return source.CheckUnchanged().and_then([this] { return FlushAndHash(); }); }) {
    const uint64_t size = source.layout().size;
    digest_.resize(BlocksIn(size));
    for (uint64_t block = 0; block < digest_.size(); ++block) {
      if (IsSkipped(block)) resumed_bytes_ += std::min(kBlockSize, size - (block * kBlockSize));
    }
    load_.loaded = resumed_bytes_;
  }

  // Loads of the same files, as onto several GPUs, use the page cache to read the disk only once.
  void ShareCacheIfSameSource(Job& other) {
    if (source_.source() == other.source_.source()) keep_cached_ = other.keep_cached_ = true;
  }

  Result<Digest> Run() {
    const uint64_t runs = RoundUp(BlocksIn(upload_.size()), run_length_) / run_length_;
    resources_.workers.Run(runs, load_, [this](uint64_t run) noexcept {
      Status status = CopyRun(run * run_length_);
      if (status) return true;
      if (!failed_.exchange(true)) status_ = std::move(status);
      return false;
    });
    if (status_ && hashes_on_device_) status_ = FlushAndHash();
    if (!status_) RETURN_IF_ERROR(CheckNotCancelled(cancellation_));
    // A changed source explains any other error, but an unreachable server is not asked again.
    if (status_ || !status_.error().Is(kSourceUnavailable))
      RETURN_IF_ERROR(source_.CheckUnchanged());
    RETURN_IF_ERROR(status_);
    if (resumed_bytes_ == 0) RETURN_IF_ERROR(source_.Verify());  // A checksum needs all the bytes.
    RETURN_IF_ERROR(upload_.Drain());
    return digest_;
  }

 private:
  struct Region {
    std::once_flag probed;
    bool cached = true;
  };

  bool IsSkipped(uint64_t block) const {
    if (needs_block_) return !needs_block_(block);
    return expected_ && block < std::min(digest_.size(), expected_->size()) &&
           digest_[block] != Hash() && digest_[block] == (*expected_)[block];
  }

  uint64_t BlockAt(uint64_t position) const {
    return seeking_ == Seeking::kFromTheStart ? position : load_.early.BlockAt(position);
  }

  Status CopyRun(uint64_t first) try {
    const uint64_t last = std::min(first + run_length_, BlocksIn(upload_.size()));
    for (uint64_t position = first; position < last && !failed_;) {
      const uint64_t start = BlockAt(position++);
      if (IsSkipped(start)) {
        RETURN_IF_ERROR(publisher_.MarkWritten(start));
        continue;
      }
      uint64_t end = start + 1;
      for (; position < last && BlockAt(position) == end && !IsSkipped(end); ++position) ++end;
      OpenedSource::Cursor cursor(source_, start * kBlockSize, end * kBlockSize,
                                  ChooseReading(start));
      for (uint64_t block = start; block < end && !failed_; ++block) {
        RETURN_IF_ERROR(CopyBlock(cursor, block));
      }
    }
    return {};
  } catch (const std::exception& error) {
    return Fail(kSystemFailed, "the load failed in the server: ", error.what());
  }

  Status CopyBlock(OpenedSource::Cursor& cursor, uint64_t block) {
    if (block < digest_.size()) digest_[block] = {};
    const uint64_t start = block * kBlockSize;
    const uint64_t size = std::min(kBlockSize, upload_.size() - start);
    const uint64_t data_size = std::clamp(source_.layout().size, start, start + size) - start;
    const bool hashes_here = !IsHashedOnDevice(block);
    const uint64_t piece_size = hashes_here ? kPieceSize : kBlockSize;
    Hasher hasher;
    const auto fill = [&](std::span<std::byte> buffer) -> Status {
      for (uint64_t done = 0; done < data_size; done += piece_size) {
        RETURN_IF_ERROR(CheckNotCancelled(cancellation_));
        const auto piece = buffer.subspan(done, std::min(piece_size, data_size - done));
        RETURN_IF_ERROR(cursor.Read(piece));
        if (hashes_here) hasher.Add(piece);
      }
      std::ranges::fill(buffer.subspan(data_size), std::byte{0});
      return {};
    };
    const auto write = std::bind_front(&Upload::Write, &upload_, start, size);
    const std::optional<Quota::Charge> staged = resources_.staging_buffers.TryCharge(1);
    RETURN_IF_ERROR(staged ? write(fill) : FillOnHeapThenWrite(size, fill, write));
    if (!hashes_here) {
      const MutexLock lock(unhashed_mutex_);
      unhashed_.push_back(block);
    } else if (block < digest_.size()) {
      RETURN_IF_ERROR(RecordHash(block, hasher.Finish()));
    }
    load_.loaded += data_size;
    return publisher_.MarkWritten(block);
  }

  // The processor hashes the first block, so that a replaced file fails at once, and a last block
  // that is short. It also hashes for early readers, whose kernels the server's would interrupt.
  bool IsHashedOnDevice(uint64_t block) const {
    return hashes_on_device_ && block > 0 && block < source_.layout().size / kBlockSize &&
           !load_.early.is_watched();
  }

  // Waits for the blocks that have been written, and has the device hash those that are left to it.
  Status FlushAndHash() {
    std::vector<uint64_t> blocks;
    if (const MutexLock lock(unhashed_mutex_); !unhashed_.empty()) blocks.swap(unhashed_);
    std::ranges::sort(blocks);
    RETURN_IF_ERROR(upload_.Flush());
    const auto is_next = [](uint64_t before, uint64_t after) { return after == before + 1; };
    for (const auto run : blocks | std::views::chunk_by(is_next)) {
      ASSIGN_OR_RETURN(const Digest hashes, upload_.HashBlocks(run.front(), run.size()));
      for (const auto [block, hash] : std::views::zip(run, hashes)) {
        RETURN_IF_ERROR(RecordHash(block, hash));
      }
    }
    return {};
  }

  Status RecordHash(uint64_t block, const Hash& hash) {
    digest_[block] = hash;
    if (!expected_ || (block < expected_->size() && HashMatches((*expected_)[block], hash)))
      return {};
    return NoLongerTheSame(source_.source());
  }

  // Chooses cached or direct reads for a block's region. Probes go to the region's second half,
  // past what the kernel may have read ahead, and to random pages, since a probe brings its page
  // into the cache. A fast disk can do that before the probe returns, so two probes must both hit.
  Reading ChooseReading(uint64_t block) {
    if (fixed_reading_) return *fixed_reading_;
    if (keep_cached_ || source_.layout().size <= kMaxUnprobedSize) return Reading::kCached;
    Region& region = regions_[block / kBlocksInARegion];
    std::call_once(region.probed, [&] {
      thread_local std::minstd_rand random(std::random_device{}());
      const uint64_t start = (block - (block % kBlocksInARegion)) * kBlockSize;
      const uint64_t end = std::min(start + (kBlocksInARegion * kBlockSize), source_.layout().size);
      if (end <= start) return;
      const auto probe = [&] {
        return source_.IsCached(end - 1 - (random() % ((end - start + 1) / 2)));
      };
      region.cached = probe() && probe();
    });
    return region.cached ? Reading::kCached : Reading::kDirect;
  }

  const std::optional<Reading> fixed_reading_;
  const OpenedSource& source_;
  Upload& upload_;
  LoadState& load_;
  const Digest* const expected_;
  const std::function<bool(uint64_t)> needs_block_;
  const CancellationToken cancellation_;
  const Seeking seeking_;
  Resources& resources_;
  const uint64_t run_length_;
  const bool hashes_on_device_;

  std::atomic<bool> keep_cached_;
  std::vector<Region> regions_;
  Digest own_digest_;
  Digest& digest_;
  Mutex unhashed_mutex_;
  std::vector<uint64_t> unhashed_ GUARDED_BY(unhashed_mutex_);
  ProgressPublisher publisher_;
  uint64_t resumed_bytes_ = 0;
  std::atomic<bool> failed_ = false;
  Status status_;  // The error of the step that failed first.
};

Loader::Loader(int threads, std::optional<Reading> reading)
    : reading_(reading),
      local_{{threads, kLocalStallTime}, Quota(kMaxStagingBuffers)},
      downloads_{{kConnections, kDownloadStallTime}, Quota(kMaxStagingBuffers)} {}

int Loader::DefaultThreads() {
  cpu_set_t allowed;
  const int cores =
      sched_getaffinity(0, sizeof allowed, &allowed) ? kMaxThreads : CPU_COUNT(&allowed);
  const double quota = ControlGroup().Processors().value_or(kMaxThreads);
  return std::min({cores, static_cast<int>(std::ceil(quota)), kMaxThreads});
}

Result<Digest> Loader::Load(const OpenedSource& source, Upload& upload, LoadState& load,
                            const Options& options) {
  Job job(*this, source, upload, load, options);
  {
    const MutexLock lock(mutex_);
    for (Job* other : jobs_) job.ShareCacheIfSameSource(*other);
    jobs_.push_back(&job);
  }
  const Owned<Job*> listed(&job, [this](Job* ended) {
    const MutexLock lock(mutex_);
    jobs_.remove(ended);
  });
  return job.Run();
}

Result<Digest> Loader::Scan(const OpenedSource& source, const Digest* expected,
                            const RequestContext& context) {
  DiscardingUpload upload(source.layout().size);
  LoadState load(context.urgency);
  return Load(
      source, upload, load,
      {.expected = expected, .will_be_read_again = true, .cancellation = context.cancellation});
}

Result<std::vector<std::string>> Loader::ReadSamples(const OpenedSource& source,
                                                     std::span<const ByteRange> ranges,
                                                     const SharedUrgency& urgency) {
  std::vector<std::string> samples;
  for (const ByteRange& range : ranges) samples.emplace_back(range.size, '\0');
  std::atomic<bool> failed = false;
  const auto read = [&](uint64_t index) noexcept {
    try {
      OpenedSource::Cursor cursor(source, ranges[index].offset, ranges[index].end(),
                                  Reading::kCached);
      if (!cursor.Read(std::as_writable_bytes(std::span(samples[index])))) failed = true;
    } catch (const std::exception&) {
      failed = true;
    }
    return !failed;
  };
  (source.seeking() == Seeking::kFree ? local_ : downloads_)
      .workers.Run(ranges.size(), urgency, read);
  if (failed) return Fail(kSourceUnreadable, "cannot read a sample");
  return samples;
}

Failure NoLongerTheSame(const Source& source) {
  return Fail(kSourceChanged, Quote(source.location.shown),
              " has changed since it was registered. Register it again to make a new version.");
}

}  // namespace resident::server

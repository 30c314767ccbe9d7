#include "server/loader/loader.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <random>

#include "common/owned.h"
#include "server/base/control_group.h"

namespace resident::server {
namespace {

constexpr int kMaxThreads = 16;
constexpr int kConnections = 16;

// Enough that the wait for a reply is a small part of it, and few enough that the last ranges end
// at about the same time.
constexpr uint64_t kMaxBlocksInARange = 16;

// A piece is hashed while its read has left it in the core's cache, and the copy engine is busy
// with earlier blocks. That costs less than hashing any of a block afterwards.
constexpr uint64_t kPieceSize = 256 << 10;

// A look at a cold file's cache costs a read of the disk, so one stands for this many blocks.
constexpr uint64_t kBlocksInAStretch = 32;

// For one page the look would take as long as the read.
constexpr uint64_t kMaxUnlookedSize = 4 << 10;

// An upload that keeps nothing.
class Nowhere final : public Upload {
 public:
  explicit Nowhere(uint64_t size) : size_(size) {}

  uint64_t size() const override { return size_; }

  Status Write(uint64_t /*offset*/, uint64_t size, const Fill& fill) override {
    const auto block = std::make_unique_for_overwrite<std::byte[]>(size);  // NOLINT(*-c-arrays)
    return fill({block.get(), size});
  }

 private:
  uint64_t size_;
};

// How many of a load's `blocks` are read in one go.
uint64_t RunLength(Seeking seeking, uint64_t blocks) {
  if (seeking == Seeking::kFree) return 1;
  if (seeking == Seeking::kFromTheStart) return std::max<uint64_t>(blocks, 1);
  return std::clamp<uint64_t>(blocks / kConnections, 1, kMaxBlocksInARange);
}

}  // namespace

// One load. Its runs of blocks can be copied in any order, and at once.
class Loader::Job {
 public:
  Job(const Loader& loader, const OpenedSource& source, Upload& upload, LoadState& load,
      const Options& options)
      : loader_(loader),
        source_(source),
        upload_(upload),
        load_(load),
        expected_(options.expected),
        seeking_(source.seeking()),
        run_length_(RunLength(seeking_, BlocksIn(upload.size()))),
        keep_cached_(options.will_be_read_again),
        stretches_((BlocksIn(upload.size()) / kBlocksInAStretch) + 1),
        digest_(options.arrived ? *options.arrived : fresh_),
        announcer_(load.early, source.is_piecewise() ? BlocksIn(source.layout().size) : 0, [&] {
          return source.CheckUnchanged().and_then([&] { return upload.Flush(); });
        }) {
    const uint64_t size = source.layout().size;
    digest_.resize(BlocksIn(size));
    for (uint64_t block = 0; block < digest_.size(); ++block) {
      if (HasArrived(block)) resumed_at_ += std::min(kBlockSize, size - (block * kBlockSize));
    }
    load_.loaded = resumed_at_;
  }

  // Loads of the same files, as onto several GPUs, then read the disk once between them.
  void Meet(Job& other) {
    if (source_.source() == other.source_.source()) keep_cached_ = other.keep_cached_ = true;
  }

  uint64_t step_count() const {
    return RoundUp(BlocksIn(upload_.size()), run_length_) / run_length_;
  }
  bool is_download() const { return seeking_ == Seeking::kRoundTrip; }

  bool Step(uint64_t run) noexcept {
    Status status = CopyRun(run * run_length_);
    if (status) return true;
    if (!failed_.exchange(true)) status_ = std::move(status);
    return false;
  }

  // After the last step.
  Result<Digest> Finish() {
    // A change explains any other fault. But a server that is out of reach is not asked again.
    if (status_ || !status_.error().Is(kSourceUnavailable))
      RETURN_IF_ERROR(source_.CheckUnchanged());
    RETURN_IF_ERROR(status_);
    if (resumed_at_ == 0) RETURN_IF_ERROR(source_.Verify());  // That needs all the bytes.
    RETURN_IF_ERROR(upload_.Drain());
    return digest_;
  }

 private:
  struct Stretch {
    std::once_flag looked;
    bool cached = true;
  };

  bool HasArrived(uint64_t block) const {
    return expected_ && block < std::min(digest_.size(), expected_->size()) &&
           digest_[block] != Hash() && digest_[block] == (*expected_)[block];
  }

  uint64_t BlockAt(uint64_t place) const {
    return seeking_ == Seeking::kFromTheStart ? place : load_.early.BlockAt(place);
  }

  Status CopyRun(uint64_t first) try {
    const uint64_t last = std::min(first + run_length_, BlocksIn(upload_.size()));
    for (uint64_t place = first; place < last && !failed_;) {
      const uint64_t start = BlockAt(place++);
      if (HasArrived(start)) {
        RETURN_IF_ERROR(announcer_.Written(start));
        continue;
      }
      uint64_t end = start + 1;
      for (; place < last && BlockAt(place) == end && !HasArrived(end); ++place) ++end;
      OpenedSource::Cursor cursor(source_, start * kBlockSize, end * kBlockSize, ReadingFor(start));
      for (uint64_t block = start; block < end && !failed_; ++block) {
        RETURN_IF_ERROR(CopyBlock(cursor, block));
      }
    }
    return {};
  } catch (const std::exception& error) {
    return Fail(kSystemFailed, "the load failed in the server: ", error.what());
  }

  Status CopyBlock(OpenedSource::Cursor& cursor, uint64_t block) {
    if (loader_.stop_.stop_requested()) return Stopping();
    if (block < digest_.size()) digest_[block] = {};
    const uint64_t start = block * kBlockSize;
    const uint64_t size = std::min(kBlockSize, upload_.size() - start);
    const uint64_t data_size = std::clamp(source_.layout().size, start, start + size) - start;
    Hasher hasher;
    const auto fill = [&](std::span<std::byte> buffer) -> Status {
      for (uint64_t done = 0; done < data_size; done += kPieceSize) {
        const auto piece = buffer.subspan(done, std::min(kPieceSize, data_size - done));
        RETURN_IF_ERROR(cursor.Read(piece));
        hasher.Add(piece);
      }
      std::ranges::fill(buffer.subspan(data_size), std::byte{0});
      return {};
    };
    RETURN_IF_ERROR(upload_.Write(start, size, fill));
    if (block < digest_.size()) RETURN_IF_ERROR(Record(block, hasher.Finish()));
    load_.loaded += data_size;
    return announcer_.Written(block);
  }

  Status Record(uint64_t block, const Hash& hash) {
    digest_[block] = hash;
    if (!expected_ || (block < expected_->size() && hash == (*expected_)[block])) return {};
    return NoLongerTheSame(source_.source());
  }

  // It looks in a stretch's second half, past what the kernel may have read ahead, and each time
  // elsewhere, since a look brings its page into the cache. A fast disk can do that before the look
  // returns, so it takes two to say yes.
  Reading ReadingFor(uint64_t block) {
    if (loader_.reading_) return *loader_.reading_;
    if (keep_cached_ || source_.layout().size <= kMaxUnlookedSize) return Reading::kCached;
    Stretch& stretch = stretches_[block / kBlocksInAStretch];
    std::call_once(stretch.looked, [&] {
      thread_local std::minstd_rand random(std::random_device{}());
      const uint64_t start = (block - (block % kBlocksInAStretch)) * kBlockSize;
      const uint64_t end =
          std::min(start + (kBlocksInAStretch * kBlockSize), source_.layout().size);
      if (end <= start) return;
      const auto look = [&] {
        return source_.IsCached(end - 1 - (random() % ((end - start + 1) / 2)));
      };
      stretch.cached = look() && look();
    });
    return stretch.cached ? Reading::kCached : Reading::kDirect;
  }

  const Loader& loader_;
  const OpenedSource& source_;
  Upload& upload_;
  LoadState& load_;
  const Digest* const expected_;
  const Seeking seeking_;
  const uint64_t run_length_;

  std::atomic<bool> keep_cached_;
  std::vector<Stretch> stretches_;
  Digest fresh_;
  Digest& digest_;
  Announcer announcer_;
  uint64_t resumed_at_ = 0;  // In bytes.
  std::atomic<bool> failed_ = false;
  Status status_;  // Of the step that failed first.
};

Loader::Loader(int threads, std::optional<Reading> reading)
    : reading_(reading), crew_(threads), downloaders_(kConnections) {}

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
  std::unique_lock lock(mutex_);
  for (Job* other : jobs_) job.Meet(*other);
  const Owned<std::list<Job*>::iterator> listed(jobs_.insert(jobs_.end(), &job), [this](auto at) {
    const std::scoped_lock leaving(mutex_);
    jobs_.erase(at);
  });
  lock.unlock();
  WorkerPool& crew = job.is_download() ? downloaders_ : crew_;
  crew.Run(job.step_count(), load, [&](uint64_t run) { return job.Step(run); });
  return job.Finish();
}

Result<Digest> Loader::Scan(const OpenedSource& source, const Digest* expected,
                            const Urgency& urgency) {
  Nowhere nowhere(source.layout().size);
  LoadState load(urgency);
  return Load(source, nowhere, load, {.expected = expected, .will_be_read_again = true});
}

Failure Stopping() { return Fail(kServerUnavailable, "the server is stopping. Try again."); }

Failure NoLongerTheSame(const Source& source) {
  return Fail(kSourceChanged, Quote(source.location.shown),
              " has changed since it was registered. Register it again to make a new version.");
}

}  // namespace resident::server

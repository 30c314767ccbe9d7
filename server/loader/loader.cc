#include "server/loader/loader.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "common/owned.h"
#include "server/system/control_group.h"

namespace resident::server {
namespace {

constexpr int kMaxThreads = 16;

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

}  // namespace

// One load. Its blocks can be copied in any order, and at once.
class Loader::Job {
 public:
  Job(const Loader& loader, const Inspection& source, Upload& upload, Errand& errand,
      const Options& options)
      : loader_(loader),
        source_(source),
        upload_(upload),
        errand_(errand),
        expected_(options.expected),
        keep_cached_(options.will_be_read_again),
        stretches_((BlocksIn(upload.size()) / kBlocksInAStretch) + 1),
        digest_(BlocksIn(source.layout().size)) {}

  // Loads of the same files, as onto several GPUs, then read the disk once between them.
  void Meet(Job& other) {
    if (source_.source() == other.source_.source()) keep_cached_ = other.keep_cached_ = true;
  }

  bool Step(uint64_t block) noexcept {
    Status status = CopyBlock(block);
    if (status) return true;
    const std::scoped_lock lock(mutex_);
    if (status_) status_ = std::move(status);
    return false;
  }

  // After the last step.
  Result<Digest> Finish() {
    RETURN_IF_ERROR(source_.CheckUnchanged());
    RETURN_IF_ERROR(status_);
    RETURN_IF_ERROR(upload_.Drain());
    return std::move(digest_);
  }

 private:
  struct Stretch {
    std::once_flag looked;
    bool cached = true;
  };

  Status CopyBlock(uint64_t block) try {
    if (loader_.stopped_) return Fail(kServerUnavailable, "the server is stopping. Try again.");
    const uint64_t start = block * kBlockSize;
    const uint64_t size = std::min(kBlockSize, upload_.size() - start);
    const uint64_t data_size = std::clamp(source_.layout().size, start, start + size) - start;
    Inspection::Cursor cursor(source_, start, start + data_size, ReadingFor(block));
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
    errand_.loaded += data_size;
    return block < digest_.size() ? Record(block, hasher.Finish()) : Status();
  } catch (const std::exception& error) {
    return Fail(kSystemFailed, "the load failed in the server: ", error.what());
  }

  Status Record(uint64_t block, const Hash& hash) {
    digest_[block] = hash;
    if (!expected_ || (block < expected_->size() && hash == (*expected_)[block])) return {};
    return NoLongerTheSame(source_.source());
  }

  // It looks in a stretch's second half, past what the kernel may have read ahead, and each time
  // elsewhere, since a look brings its page into the cache.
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
      stretch.cached = source_.IsCached(end - 1 - (random() % ((end - start + 1) / 2)));
    });
    return stretch.cached ? Reading::kCached : Reading::kDirect;
  }

  const Loader& loader_;
  const Inspection& source_;
  Upload& upload_;
  Errand& errand_;
  const Digest* const expected_;

  std::atomic<bool> keep_cached_;
  std::vector<Stretch> stretches_;
  Digest digest_;
  std::mutex mutex_;
  Status status_;
};

int Loader::DefaultThreads() {
  cpu_set_t allowed;
  const int cores =
      sched_getaffinity(0, sizeof allowed, &allowed) ? kMaxThreads : CPU_COUNT(&allowed);
  const double quota = ControlGroup().Processors().value_or(kMaxThreads);
  return std::min({cores, static_cast<int>(std::ceil(quota)), kMaxThreads});
}

Result<Digest> Loader::Load(const Inspection& source, Upload& upload, Errand& errand,
                            const Options& options) {
  Job job(*this, source, upload, errand, options);
  std::unique_lock lock(mutex_);
  for (Job* other : jobs_) job.Meet(*other);
  const Owned<std::list<Job*>::iterator> listed(jobs_.insert(jobs_.end(), &job), [this](auto at) {
    const std::scoped_lock leaving(mutex_);
    jobs_.erase(at);
  });
  lock.unlock();
  crew_.Run(BlocksIn(upload.size()), errand, [&](uint64_t block) { return job.Step(block); });
  return job.Finish();
}

Result<Digest> Loader::Scan(const Inspection& source, const Digest* expected,
                            const Urgency& urgency) {
  Nowhere nowhere(source.layout().size);
  Errand errand(urgency);
  return Load(source, nowhere, errand, {.expected = expected, .will_be_read_again = true});
}

Failure NoLongerTheSame(const Source& source) {
  return Fail(kSourceChanged, Quote(source.path),
              " has changed since it was registered. Register it again to make a new version.");
}

}  // namespace resident::server

#include "server/paging/pager.h"

#include <algorithm>

namespace resident::server {
namespace {

// The pages of a batch share one check of the source and one wait for the device.
constexpr size_t kBatchSize = 16;
constexpr size_t kQueueLength = 512;

// An idle worker spins before it sleeps, since waking it takes longer than loading a page.
constexpr std::chrono::microseconds kWorkerSpinTime{500};

// Each page costs a word in the table, and another in each reader's ledger.
constexpr uint64_t kMaxPagedSize = uint64_t{1} << 44;

}  // namespace

Status CheckPageable(const OpenedSource& source) {
  const auto refuse = [&](const auto&... why) {
    return Fail(kSourceUnsupported, Quote(source.source().location.shown),
                " cannot be paged: ", why...);
  };
  if (!source.is_piecewise()) return refuse("it is an archive. Save it as safetensors or npy.");
  if (source.seeking() == Seeking::kFromTheStart) {
    return refuse("its server sends no ranges. Download it.");
  }
  if (source.layout().size <= kMaxPagedSize) return {};
  return refuse("it has more than ", ByteSize(kMaxPagedSize), ". Split it.");
}

Result<std::unique_ptr<Pager>> Pager::Start(OpenedSourcePtr source, const CacheShape& shape,
                                            std::unique_ptr<Upload> upload, int threads) {
  std::unique_ptr<Pager> pager(new Pager(std::move(source), shape, std::move(upload)));
  RETURN_IF_ERROR(pager->ClearTable());
  for (int i = 0; i < threads; ++i) {
    ASSIGN_OR_RETURN(pager->writers_.emplace_back(),
                     pager->upload_->OpenOrderedWriter(kBatchSize * kPageSize));
  }
  for (const auto& writer : pager->writers_) {
    pager->workers_.emplace_back([&self = *pager, &writer](const CancellationToken& stop) {
      self.RunWorker(stop, *writer);
    });
  }
  return pager;
}

Pager::Pager(OpenedSourcePtr source, const CacheShape& shape, std::unique_ptr<Upload> upload)
    : source_(std::move(source)), shape_(shape), upload_(std::move(upload)), cache_(shape) {}

void Pager::Request(std::span<const uint64_t> pages) {
  size_t queued = 0;
  {
    const MutexLock lock(mutex_);
    for (const uint64_t page : pages) cache_.Request(page);
    queued = queued_ = cache_.queued();
  }
  for (size_t awake = spinning_; awake < std::min(queued, writers_.size()); ++awake) {
    requested_.NotifyOne();
  }
}

bool Pager::is_queue_full() const { return queued_ >= kQueueLength; }

std::optional<Error> Pager::failure() const {
  if (!failed_) return std::nullopt;
  const MutexLock lock(mutex_);
  return failure_;
}

// Zeroes the page table, since new GPU memory holds arbitrary bytes.
Status Pager::ClearTable() {
  for (uint64_t offset = 0; offset < upload_->size(); offset += kBlockSize) {
    if (offset + kBlockSize <= shape_.table_offset()) continue;
    RETURN_IF_ERROR(upload_->Write(offset, std::min(kBlockSize, upload_->size() - offset),
                                   [](std::span<std::byte> block) {
                                     std::ranges::fill(block, std::byte{0});
                                     return Status();
                                   }));
  }
  return upload_->Drain();
}

void Pager::RunWorker(const CancellationToken& stop, OrderedWriter& writer) {
  while (!stop.stop_requested() && !failed_) {
    const std::vector<PageCache::Refill> refills = AwaitBatch(stop);
    if (refills.empty()) continue;
    const Status loaded = LoadPages(refills, writer);
    const MutexLock lock(mutex_);
    if (!loaded) {
      if (!failed_) failure_ = loaded.error();
      failed_ = true;
      return;
    }
    for (const PageCache::Refill& refill : refills) cache_.EndRefill(refill);
    queued_ = cache_.queued();
  }
}

std::vector<PageCache::Refill> Pager::AwaitBatch(const CancellationToken& stop) {
  ++spinning_;
  for (const Time until = Now() + kWorkerSpinTime; Now() < until; std::this_thread::yield()) {
    if (queued_ == 0 || !mutex_.try_lock()) continue;
    --spinning_;
    std::vector<PageCache::Refill> batch = TakeBatch();
    mutex_.unlock();
    return batch;
  }
  --spinning_;
  const MutexLock lock(mutex_);
  while (cache_.queued() == 0) {
    if (!requested_.Wait(mutex_, stop)) return {};
  }
  return TakeBatch();
}

// Takes one worker's share of the queue, so that a few pages load in parallel and many in batches.
std::vector<PageCache::Refill> Pager::TakeBatch() {
  // At most half of the slots are refilled at once, so that readers have time to read the others.
  const size_t most = std::clamp<size_t>(shape_.slots / writers_.size() / 2, 1, kBatchSize);
  const size_t share = std::clamp<size_t>(cache_.queued() / writers_.size(), 1, most);
  std::vector<PageCache::Refill> refills;
  while (refills.size() < share) {
    const auto refill = cache_.BeginRefill();
    if (!refill) break;
    refills.push_back(*refill);
  }
  queued_ = cache_.queued();
  paged_in_ += refills.size();
  return refills;
}

Status Pager::LoadPages(std::span<const PageCache::Refill> refills, OrderedWriter& writer) const
    try {
  std::vector<OrderedWriter::Word> evictions;
  std::vector<OrderedWriter::Copy> copies;
  std::vector<OrderedWriter::Word> entries;
  for (const auto& [page, slot, entry, victim, victim_entry] : refills) {
    const uint64_t staged_at = copies.size() * kPageSize;
    OpenedSource::Cursor cursor(*source_, page * kPageSize, (page + 1) * kPageSize,
                                Reading::kCached);
    RETURN_IF_ERROR(cursor.Read(writer.staging().subspan(staged_at, kPageSize)));
    if (victim) evictions.push_back({shape_.OffsetOfEntry(*victim), victim_entry});
    copies.push_back({slot * kPageSize, staged_at, kPageSize});
    entries.push_back({shape_.OffsetOfEntry(page), entry});
  }
  RETURN_IF_ERROR(source_->CheckUnchanged());
  return writer.Send(evictions, copies, entries);
} catch (const std::exception& error) {
  return Fail(kSystemFailed, "paging failed in the server: ", error.what());
}

}  // namespace resident::server

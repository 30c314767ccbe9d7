#include "server/paging/pager.h"

#include <algorithm>

namespace resident::server {
namespace {

// The pages that share one check of the source and one wait for the device.
constexpr size_t kBatchSize = 16;
constexpr size_t kQueueLength = 512;

// A wake-up takes longer than a page does.
constexpr std::chrono::microseconds kWorkersSpin{500};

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

Result<std::unique_ptr<Pager>> Pager::Start(std::shared_ptr<const OpenedSource> source,
                                            const CacheShape& shape, std::unique_ptr<Upload> upload,
                                            int threads) {
  std::unique_ptr<Pager> pager(new Pager(std::move(source), shape, std::move(upload)));
  RETURN_IF_ERROR(pager->ClearTable());
  for (int i = 0; i < threads; ++i) {
    ASSIGN_OR_RETURN(pager->lanes_.emplace_back(),
                     pager->upload_->OpenOrderedWriter(kBatchSize * kPageSize));
  }
  for (const auto& lane : pager->lanes_) {
    pager->workers_.emplace_back(
        [&self = *pager, &lane](const std::stop_token& stop) { self.Work(stop, *lane); });
  }
  return pager;
}

Pager::Pager(std::shared_ptr<const OpenedSource> source, const CacheShape& shape,
             std::unique_ptr<Upload> upload)
    : source_(std::move(source)), shape_(shape), upload_(std::move(upload)), cache_(shape) {}

void Pager::Want(std::span<const uint64_t> pages) {
  std::unique_lock lock(mutex_);
  for (const uint64_t page : pages) cache_.Want(page);
  const size_t queued = queued_ = cache_.queued();
  lock.unlock();
  for (size_t awake = spinning_; awake < std::min(queued, lanes_.size()); ++awake) {
    wanted_.notify_one();
  }
}

bool Pager::is_busy() const { return queued_ >= kQueueLength; }

std::optional<Error> Pager::failure() const {
  return failed_ ? std::optional(failure_) : std::nullopt;
}

// Fresh GPU memory has any bytes in it.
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

void Pager::Work(const std::stop_token& stop, OrderedWriter& lane) {
  while (!stop.stop_requested() && !failed_) {
    const std::vector<PageCache::Refill> refills = Take(stop);
    if (refills.empty()) continue;
    const Status carried = Carry(refills, lane);
    const std::scoped_lock lock(mutex_);
    if (!carried) {
      if (!failed_) failure_ = carried.error();
      failed_ = true;
      return;
    }
    for (const PageCache::Refill& refill : refills) cache_.End(refill);
    queued_ = cache_.queued();
  }
}

// Its share of what is queued, so that a few pages go side by side and many in batches.
std::vector<PageCache::Refill> Pager::Take(const std::stop_token& stop) {
  ++spinning_;
  const auto until = std::chrono::steady_clock::now() + kWorkersSpin;
  std::unique_lock lock(mutex_, std::defer_lock);
  while (!(queued_ > 0 && lock.try_lock()) && std::chrono::steady_clock::now() < until) {
    std::this_thread::yield();
  }
  --spinning_;
  if (!lock) {
    lock.lock();
    wanted_.wait(lock, stop, [this] { return cache_.queued() > 0; });
  }
  // Half of the slots at most are being refilled, so that readers have time for the others.
  const size_t most = std::clamp<size_t>(shape_.slots / lanes_.size() / 2, 1, kBatchSize);
  const size_t share = std::clamp<size_t>(cache_.queued() / lanes_.size(), 1, most);
  std::vector<PageCache::Refill> refills;
  while (refills.size() < share) {
    const auto refill = cache_.Begin();
    if (!refill) break;
    refills.push_back(*refill);
  }
  queued_ = cache_.queued();
  paged_in_ += refills.size();
  return refills;
}

Status Pager::Carry(std::span<const PageCache::Refill> refills, OrderedWriter& lane) const try {
  std::vector<OrderedWriter::Word> evictions;
  std::vector<OrderedWriter::Copy> copies;
  std::vector<OrderedWriter::Word> entries;
  for (const auto& [page, slot, entry, victim, victims_entry] : refills) {
    const uint64_t staged_at = copies.size() * kPageSize;
    OpenedSource::Cursor cursor(*source_, page * kPageSize, (page + 1) * kPageSize,
                                Reading::kCached);
    RETURN_IF_ERROR(cursor.Read(lane.staging().subspan(staged_at, kPageSize)));
    if (victim) evictions.push_back({shape_.OffsetOfEntry(*victim), victims_entry});
    copies.push_back({slot * kPageSize, staged_at, kPageSize});
    entries.push_back({shape_.OffsetOfEntry(page), entry});
  }
  RETURN_IF_ERROR(source_->CheckUnchanged());
  return lane.Send(evictions, copies, entries);
} catch (const std::exception& error) {
  return Fail(kSystemFailed, "paging failed in the server: ", error.what());
}

}  // namespace resident::server

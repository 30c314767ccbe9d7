#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "server/base/mutex.h"
#include "server/device/device.h"
#include "server/loader/opened_source.h"
#include "server/paging/page_cache.h"

namespace resident::server {

Status CheckPageable(const OpenedSource& source);

// Reads requested pages into a cache. After any failure it reads no more, and the cached pages stay
// valid. Its threads sleep while there are no requests. Thread-safe.
class Pager {
 public:
  // `upload` must write to memory of the shape's size. The source must have settled, so that any
  // change to it is detected.
  static Result<std::unique_ptr<Pager>> Start(OpenedSourcePtr source, const CacheShape& shape,
                                              std::unique_ptr<Upload> upload, int threads);

  // Queues pages to be read. Numbers that are out of range are ignored.
  void Request(std::span<const uint64_t> pages);

  // While the queue is full, requests should stay in their rings, so that readers take turns.
  bool is_queue_full() const;

  // Fails if the source has changed, as the next miss would.
  Status CheckSource() const { return source_->CheckUnchanged(); }

  std::optional<Error> failure() const;
  const CacheShape& shape() const { return shape_; }
  uint64_t paged_in_bytes() const { return paged_in_ * kPageSize; }

 private:
  Pager(OpenedSourcePtr source, const CacheShape& shape, std::unique_ptr<Upload> upload);

  Status ClearTable();
  void RunWorker(const CancellationToken& stop, OrderedWriter& writer);
  std::vector<PageCache::Refill> AwaitBatch(const CancellationToken& stop);
  std::vector<PageCache::Refill> TakeBatch() REQUIRES(mutex_);
  Status LoadPages(std::span<const PageCache::Refill> refills, OrderedWriter& writer) const;

  const OpenedSourcePtr source_;
  const CacheShape shape_;
  const std::unique_ptr<Upload> upload_;
  std::vector<std::unique_ptr<OrderedWriter>> writers_;

  mutable Mutex mutex_;
  CondVar requested_;
  PageCache cache_ GUARDED_BY(mutex_);
  Error failure_ GUARDED_BY(mutex_);
  std::atomic<bool> failed_ = false;
  std::atomic<size_t> queued_ = 0;
  std::atomic<size_t> spinning_ = 0;
  std::atomic<uint64_t> paged_in_ = 0;

  std::vector<std::jthread> workers_;
};

}  // namespace resident::server

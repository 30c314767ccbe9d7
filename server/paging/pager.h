#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "server/device/device.h"
#include "server/loader/opened_source.h"
#include "server/paging/page_cache.h"

namespace resident::server {

Status CheckPageable(const OpenedSource& source);

// Reads the pages that are wanted into a cache. After any failure it reads no more, and what the
// cache holds stays right. Its threads sleep while nothing is wanted. Thread-safe.
class Pager {
 public:
  // `upload` is to memory of the shape's size. The source must have settled, so that a change
  // shows.
  static Result<std::unique_ptr<Pager>> Start(std::shared_ptr<const OpenedSource> source,
                                              const CacheShape& shape,
                                              std::unique_ptr<Upload> upload, int threads);

  // Any numbers will do.
  void Want(std::span<const uint64_t> pages);

  // While it is, requests stay in their rings, and so readers take turns.
  bool is_busy() const;

  // Whether the next miss would find the source as it was.
  Status CheckSource() const { return source_->CheckUnchanged(); }

  std::optional<Error> failure() const;
  const CacheShape& shape() const { return shape_; }
  uint64_t paged_in_bytes() const { return paged_in_ * kPageSize; }

 private:
  Pager(std::shared_ptr<const OpenedSource> source, const CacheShape& shape,
        std::unique_ptr<Upload> upload);

  Status ClearTable();
  void Work(const std::stop_token& stop, OrderedWriter& lane);
  std::vector<PageCache::Refill> Take(const std::stop_token& stop);
  Status Carry(std::span<const PageCache::Refill> refills, OrderedWriter& lane) const;

  const std::shared_ptr<const OpenedSource> source_;
  const CacheShape shape_;
  const std::unique_ptr<Upload> upload_;
  std::vector<std::unique_ptr<OrderedWriter>> lanes_;

  mutable std::mutex mutex_;
  std::condition_variable_any wanted_;
  PageCache cache_;
  Error failure_;
  std::atomic<bool> failed_ = false;
  std::atomic<size_t> queued_ = 0;
  std::atomic<size_t> spinning_ = 0;
  std::atomic<uint64_t> paged_in_ = 0;

  std::vector<std::jthread> workers_;
};

}  // namespace resident::server

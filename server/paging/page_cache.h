#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "common/error.h"
#include "common/include/resident_board.hpp"

namespace resident::server {

using device::internal::kPageSize;

Status CheckCacheSize(uint64_t bytes);

// A cache's memory: the slots, and then the table.
struct CacheShape {
  static CacheShape Of(uint64_t dataset_size, uint64_t cache_bytes);

  uint64_t table_offset() const { return slots * kPageSize; }
  uint64_t size() const { return OffsetOfEntry(pages); }
  uint64_t OffsetOfEntry(uint64_t page) const { return table_offset() + (page * sizeof(uint64_t)); }

  uint64_t pages;
  uint64_t slots;
};

// Decides which page goes into which slot. Hits never reach the server, so the page that leaves is
// the one that came first. Not thread-safe.
class PageCache {
 public:
  struct Refill {
    uint64_t page;
    uint64_t slot;
    uint64_t entry;
    std::optional<uint64_t> victim;
    uint64_t victims_entry;  // As it is once the page is absent.
  };

  explicit PageCache(const CacheShape& shape);

  // Queues a page, unless it is there or on its way, or there is no such page.
  void Want(uint64_t page);
  size_t queued() const { return queue_.size(); }

  // The next to do. Nothing if none is queued, or every slot is being refilled.
  std::optional<Refill> Begin();

  // Once the readers can see all of it.
  void End(const Refill& refill);

 private:
  // A page that is leaving cannot come back yet, or its old entry could overwrite its new one.
  enum class State : uint8_t { kAbsent, kComing, kPresent, kLeaving, kLeavingButWanted };

  struct Slot {
    uint64_t number;
    uint64_t uses = 0;
    std::optional<uint64_t> page;
  };

  std::vector<State> states_;
  std::deque<uint64_t> queue_;
  std::deque<Slot> slots_;  // The oldest first, without those that are being refilled.
};

}  // namespace resident::server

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

// The layout of a cache's memory: the slots, followed by the page table.
struct CacheShape {
  static CacheShape Of(uint64_t dataset_size, uint64_t cache_bytes);

  uint64_t table_offset() const { return slots * kPageSize; }
  uint64_t size() const { return OffsetOfEntry(pages); }
  uint64_t OffsetOfEntry(uint64_t page) const { return table_offset() + (page * sizeof(uint64_t)); }

  uint64_t pages;
  uint64_t slots;
};

// Decides which page goes into which slot. Hits never reach the server, so pages are evicted first
// in, first out. Not thread-safe.
class PageCache {
 public:
  struct Refill {
    uint64_t page;
    uint64_t slot;
    uint64_t entry;
    std::optional<uint64_t> victim;
    uint64_t victim_entry;  // The table entry that marks the victim as absent.
  };

  explicit PageCache(const CacheShape& shape);

  // Queues a page, unless it is present, is already loading, or does not exist.
  void Request(uint64_t page);
  size_t queued() const { return queue_.size(); }

  // Assigns a slot to the next queued page. Returns nothing if there is no page or no slot.
  std::optional<Refill> BeginRefill();

  // Records that readers can see the refill's page and table entries.
  void EndRefill(const Refill& refill);

 private:
  // A page is not reloaded until its eviction ends, or its old entry could overwrite its new one.
  enum class State : uint8_t { kAbsent, kLoading, kPresent, kEvicting, kEvictingAndRequested };

  struct Slot {
    uint64_t number;
    uint64_t uses = 0;
    std::optional<uint64_t> page;
  };

  std::vector<State> states_;
  std::deque<uint64_t> queue_;
  std::deque<Slot> slots_;  // Oldest first. Slots that are being refilled are left out.
};

}  // namespace resident::server

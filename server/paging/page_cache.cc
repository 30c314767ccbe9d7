#include "server/paging/page_cache.h"

#include <algorithm>
#include <utility>

namespace resident::server {

Status CheckCacheSize(uint64_t bytes) {
  constexpr uint64_t kMinSize = 4 << 20;
  constexpr uint64_t kMaxSize = kPageSize << device::internal::kSlotBits;
  if (kMinSize <= bytes && bytes <= kMaxSize) return {};
  return Fail(kInvalidArgument, "a cache has from ", ByteSize(kMinSize), " to ", ByteSize(kMaxSize),
              ", not ", ByteSize(bytes), ".");
}

CacheShape CacheShape::Of(uint64_t dataset_size, uint64_t cache_bytes) {
  const uint64_t pages = std::max<uint64_t>((dataset_size + kPageSize - 1) / kPageSize, 1);
  return {pages, std::min(pages, cache_bytes / kPageSize)};
}

PageCache::PageCache(const CacheShape& shape) : states_(shape.pages) {
  for (uint64_t number = 0; number < shape.slots; ++number) slots_.push_back({number});
}

void PageCache::Request(uint64_t page) {
  if (page >= states_.size()) return;
  State& state = states_[page];
  if (state == State::kEvicting) state = State::kEvictingAndRequested;
  if (state != State::kAbsent) return;
  state = State::kLoading;
  queue_.push_back(page);
}

std::optional<PageCache::Refill> PageCache::BeginRefill() {
  using device::internal::EntryFor;
  if (queue_.empty() || slots_.empty()) return std::nullopt;
  const auto [slot, uses, victim] = slots_.front();
  const uint64_t page = queue_.front();
  slots_.pop_front();
  queue_.pop_front();
  if (victim) states_[*victim] = State::kEvicting;
  return Refill{page, slot, EntryFor(slot, uses + 1), victim,
                EntryFor(slot, uses) & ~device::internal::kPresent};
}

void PageCache::EndRefill(const Refill& refill) {
  states_[refill.page] = State::kPresent;
  slots_.push_back({refill.slot, refill.entry >> (device::internal::kSlotBits + 1), refill.page});
  if (refill.victim &&
      std::exchange(states_[*refill.victim], State::kAbsent) == State::kEvictingAndRequested) {
    Request(*refill.victim);
  }
}

}  // namespace resident::server

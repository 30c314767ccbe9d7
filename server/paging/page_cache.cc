#include "server/paging/page_cache.h"

#include <algorithm>
#include <utility>

namespace resident::server {

Status CheckCacheSize(uint64_t bytes) {
  constexpr uint64_t kLeast = 4 << 20;
  constexpr uint64_t kMost = kPageSize << device::internal::kSlotBits;
  if (kLeast <= bytes && bytes <= kMost) return {};
  return Fail(kInvalidArgument, "a cache has from ", ByteSize(kLeast), " to ", ByteSize(kMost),
              ", not ", ByteSize(bytes), ".");
}

CacheShape CacheShape::Of(uint64_t dataset_size, uint64_t cache_bytes) {
  const uint64_t pages = std::max<uint64_t>((dataset_size + kPageSize - 1) / kPageSize, 1);
  return {pages, std::min(pages, cache_bytes / kPageSize)};
}

PageCache::PageCache(const CacheShape& shape) : states_(shape.pages) {
  for (uint64_t number = 0; number < shape.slots; ++number) slots_.push_back({number});
}

void PageCache::Want(uint64_t page) {
  if (page >= states_.size()) return;
  State& state = states_[page];
  if (state == State::kLeaving) state = State::kLeavingButWanted;
  if (state != State::kAbsent) return;
  state = State::kComing;
  queue_.push_back(page);
}

std::optional<PageCache::Refill> PageCache::Begin() {
  using device::internal::EntryFor;
  if (queue_.empty() || slots_.empty()) return std::nullopt;
  const auto [slot, uses, victim] = slots_.front();
  const uint64_t page = queue_.front();
  slots_.pop_front();
  queue_.pop_front();
  if (victim) states_[*victim] = State::kLeaving;
  return Refill{page, slot, EntryFor(slot, uses + 1), victim,
                EntryFor(slot, uses) & ~device::internal::kPresent};
}

void PageCache::End(const Refill& refill) {
  states_[refill.page] = State::kPresent;
  slots_.push_back({refill.slot, refill.entry >> (device::internal::kSlotBits + 1), refill.page});
  if (refill.victim &&
      std::exchange(states_[*refill.victim], State::kAbsent) == State::kLeavingButWanted) {
    Want(*refill.victim);
  }
}

}  // namespace resident::server

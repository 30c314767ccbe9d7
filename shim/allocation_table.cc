#include "shim/allocation_table.h"

#include <algorithm>
#include <mutex>
#include <ranges>

namespace resident::shim {

std::shared_ptr<Allocation> AllocationTable::Find(CUdeviceptr address) const {
  const std::shared_lock lock(mutex_);
  const auto after = by_start_.upper_bound(address);
  if (after == by_start_.begin()) return nullptr;
  const auto& [start, allocation] = *std::prev(after);
  return address - start < allocation->location().size ? allocation : nullptr;
}

std::shared_ptr<Allocation> AllocationTable::FindTracked(CUdeviceptr address) const {
  std::shared_ptr<Allocation> allocation = Find(address);
  return allocation && !allocation->is_untracked() ? allocation : nullptr;
}

Allocations AllocationTable::All() const {
  const std::shared_lock lock(mutex_);
  const auto all = by_start_ | std::views::values;
  return {all.begin(), all.end()};
}

void AllocationTable::Add(std::shared_ptr<Allocation> allocation) {
  const std::scoped_lock lock(mutex_);
  const CUdeviceptr start = allocation->location().start;
  by_start_[start] = std::move(allocation);
}

void AllocationTable::Remove(Allocation& allocation) {
  allocation.BeforeFree();
  const std::scoped_lock lock(mutex_);
  by_start_.erase(allocation.location().start);
}

bool AllocationTable::AnyNeedsPreparation() const {
  const std::shared_lock lock(mutex_);
  return std::ranges::any_of(by_start_ | std::views::values, &Allocation::needs_preparation);
}

}  // namespace resident::shim

#pragma once

#include <map>
#include <memory>
#include <shared_mutex>
#include <vector>

#include "shim/allocation.h"

namespace resident::shim {

using Allocations = std::vector<std::shared_ptr<Allocation>>;

// The allocations, indexed by address. Lookups are thread-safe and never wait for an upload.
class AllocationTable {
 public:
  // Returns the allocation that contains `address`, or null.
  std::shared_ptr<Allocation> Find(CUdeviceptr address) const;

  // Returns the allocation that contains `address` if it is still tracked, or null.
  std::shared_ptr<Allocation> FindTracked(CUdeviceptr address) const;

  Allocations All() const;

  // Requires the interposer's lock.
  void Add(std::shared_ptr<Allocation> allocation);

  // Requires the interposer's lock. The caller holds a reference to `allocation`, and frees the
  // memory by dropping that reference.
  void Remove(Allocation& allocation);

  // Requires the interposer's lock.
  bool AnyNeedsPreparation() const;

 private:
  mutable std::shared_mutex mutex_;
  std::map<CUdeviceptr, std::shared_ptr<Allocation>> by_start_;
};

}  // namespace resident::shim

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "server/catalog/allotment.h"
#include "server/catalog/replicas.h"

namespace resident::server {

using Rooms = std::map<const Device*, Room>;

// Gets memory for one tenant's requests: from each device's room, which it makes by evicting that
// tenant's replicas. Thread-safe.
class Admission {
 public:
  Admission(const Tenant& tenant, Rooms& rooms, Replicas& replicas)
      : tenant_(tenant), rooms_(rooms), replicas_(replicas) {}

  // Memory for a replica, and the demand's pledge along with it. If the server is to fill it, it
  // passes `upload`, which gets the way in and must not outlive the memory.
  Result<std::unique_ptr<Allotment>> Allot(const Placement& placement, uint64_t size,
                                           LoadState& errand, Demand& demand,
                                           std::unique_ptr<Upload>* upload = nullptr);

  // Takes over the memory that a reader hands back, if it is what the receipt says.
  Result<std::unique_ptr<Allotment>> Adopt(Device& device, const Receipt& receipt,
                                           std::vector<Segment> segments);

  // Gives the demand its pledge, if it wants one and has none yet.
  Status Reserve(const Device& device, Demand& demand);

  // As the RPC. Returns the bytes freed.
  Result<uint64_t> Reclaim(const Device& device, uint64_t bytes, Demand demand);

  Room::Account AccountOf(const Device& device) const {
    return rooms_.at(&device).AccountOf(tenant_);
  }

  // An OUT_OF_MEMORY error as the caller gets it: what was wanted, and who holds what. Any other
  // stays as it is.
  Failure CannotFit(const Error& error, const std::string& name, uint64_t size,
                    const Device& device, const Demand& demand) const;

 private:
  Result<uint64_t> Free(const Device& device, uint64_t spare, Demand& demand);
  Room::Evict EvictFor(const Device& device, const Demand& demand, uint64_t& freed);
  Failure Short(const std::string& wish, const Error& cause, const Device& device,
                const Demand& demand) const;

  const Tenant& tenant_;
  Rooms& rooms_;
  Replicas& replicas_;
};

}  // namespace resident::server

#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/base/quota.h"
#include "server/service/node_state.h"
#include "server/service/request_state.h"

namespace resident::server {

// Gets device memory for one tenant's requests. It reserves bytes from the device's budget, evicts
// idle replicas when there are too few, and waits until the request's deadline when that is not
// enough. A tenant evicts only its own replicas, and the operator anybody's. Thread-safe.
class Evictor {
 public:
  Evictor(NodeState& node, const Tenant& tenant) : node_(node), tenant_(tenant) {}

  struct Allocation {
    std::shared_ptr<const DeviceBuffer> memory;
    std::unique_ptr<Upload> upload;  // It must not outlive the memory.
  };

  // Reserves and allocates `size` bytes, and sets the request's private bytes aside with them.
  // `loading` is the replica that the server is about to fill through the upload. It is null if a
  // client will write the memory. A `tail` in the host cache follows the new memory in the result.
  // An OUT_OF_MEMORY error has only its bare cause.
  Result<Allocation> ReserveAndAllocate(const Placement& placement, uint64_t size,
                                        const ReplicaRef* loading, RequestState& request,
                                        const DeviceBuffer* tail = nullptr);

  // The same for several parts at once, so that no load holds some while it waits for the others.
  Result<std::vector<Allocation>> ReserveAndAllocateParts(const Placement& placement,
                                                          std::span<const uint64_t> sizes,
                                                          const ReplicaRef* loading,
                                                          RequestState& request,
                                                          const DeviceBuffer* tail = nullptr);

  // The most that one of this tenant's replicas could ever take of the device.
  uint64_t LargestFootprint(const Device& device) const;

  // Whether the host cache has that many bytes for this tenant now, if its idle replicas make way.
  bool HasSpaceInHostCache(uint64_t bytes) const;

  // Sets the request's private bytes aside, unless that has been done.
  Status PromisePrivateBytes(const Device& device, RequestState& request);

  // As the RPC. Returns the bytes that it freed.
  Result<uint64_t> Reclaim(const Device& device, uint64_t bytes, RequestState request);

  // Completes a bare OUT_OF_MEMORY error with what was wanted and who holds what. Other errors stay
  // as they are.
  Failure ExplainLoadFailure(const Error& error, const std::string& name, uint64_t size,
                             const Device& device, const RequestState& request) const;

 private:
  struct Reserved : MemoryBudget::Reservation {
    uint64_t freed = 0;
  };

  Result<Reserved> Reserve(const Device& device, const MemoryRequest& wanted,
                           const ReplicaRef* loading, const RequestState& request);
  Result<std::vector<Allocation>> Allocate(const Placement& placement,
                                           std::span<const uint64_t> sizes, bool with_upload,
                                           const DeviceBuffer* tail);
  Result<uint64_t> MakeFree(const Device& device, uint64_t spare, RequestState& request);
  Status AwaitDriver(const Error& refusal, const ReplicaRef* loading, const RequestState& request);
  ReplicaTable::EvictionRequest RequestEviction(const Device& device, uint64_t bytes,
                                                const RequestState& request);
  uint64_t EvictVictims(const ReplicaTable::EvictionRequest& eviction);
  Failure Explain(const std::string& goal, const Error& cause, const Device& device,
                  const RequestState& request) const;

  NodeState& node_;
  const Tenant& tenant_;
  Quota refused_requests_{UINT64_MAX};  // Counts the requests in AwaitDriver.
};

}  // namespace resident::server

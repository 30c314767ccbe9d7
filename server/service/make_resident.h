// Finds the version that a request means, and loads it unless it is resident.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/service/tenant_service.h"

namespace resident::server {

// The part of an AcquireRequest that says which replica is wanted. It has a name, a source or
// a lease.
struct ReplicaQuery {
  bool is_plain() const { return !gpu_bytes && !early && !paged; }

  std::string name;
  std::optional<Source> source;
  std::string lease;
  uint64_t version = 0;
  DeviceId device;
  HandleKind kind = HandleKind::kUnspecified;
  bool may_wait = true;   // If it is false, only a resident replica or the loader role will do.
  bool local = false;     // No other node is asked what the name means.
  bool may_block = true;  // If it is false, the caller's thread must not copy anything either.
  bool may_borrow = false;

  // At most one of the next three is set. See streaming.proto for the last two.
  uint64_t gpu_bytes = 0;
  std::optional<std::vector<std::string>> early;  // The tensors that are loaded first.
  std::optional<uint64_t> paged;                  // The size of the cache, or zero.
  bool may_spill = false;                         // As in AcquirePagedRequest.
};

struct ResidentVersion {
  VersionPtr version;
  Placement placement;
  ReplicaRef replica;
};

// The name under which the query's dataset is registered. It is empty for a query by lease.
std::string NameOf(const ReplicaQuery& query);

// For an early reader the replica may still be loading.
Result<ResidentVersion> MakeResident(TenantService& service, const ReplicaQuery& query,
                                     RequestState& request);

// The same for a dataset that has been looked up already. It ignores the query's name and source.
Result<ResidentVersion> FindOrLoadReplica(TenantService& service, const DatasetPtr& dataset,
                                          const ReplicaQuery& query, RequestState& request);

}  // namespace resident::server

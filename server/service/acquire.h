#pragma once

#include <string>

#include "server/service/make_resident.h"

namespace resident::server {

// As AcquireRequest.
struct AcquireCommand {
  ReplicaQuery query;
  LeaseTerms terms;
  Hints hints;
  std::string key;
  bool publish = false;
  bool durable = false;
};

Result<Grant> Acquire(TenantService& service, const AcquireCommand& command,
                      const CancellationToken& token = {});

// The last steps of every Acquire, which WriteSessions shares: sets the request's private bytes
// aside, and adds the lease unless the caller has left. With a `draft` the lease is a loader's.
Result<Grant> GrantLease(TenantService& service, const LeaseTerms& terms, ResidentVersion resident,
                         RequestState& request, std::shared_ptr<Draft> draft = nullptr);

}  // namespace resident::server

#pragma once

#include <optional>
#include <string>

#include "server/service/tenant_service.h"

namespace resident::server {

// As ReadRequest.
struct ReadCommand {
  std::string name;
  uint64_t version = 0;
  DeviceId device;
  std::optional<std::string> tensor;
};

// Passes a replica's bytes to `sink`. It prefers a replica that exists, and otherwise loads one.
Status ReadBytes(TenantService& service, const ReadCommand& command, const DeviceBuffer::Sink& sink,
                 const CancellationToken& token);

// Shows the server itself as a reader of the replica, on the tenant's behalf.
void ShowServerAsReader(const ReplicaRef& replica, const Tenant& tenant);

}  // namespace resident::server

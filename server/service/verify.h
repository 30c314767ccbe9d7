#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/service/tenant_service.h"

namespace resident::server {

// As VerifyRequest.
struct VerifyCommand {
  std::string name;
  uint64_t version = 0;
  DeviceId device;
};

// As resident.v1.Verdict.
struct Verdict {
  ReplicaReport replica;
  uint64_t version;
  uint64_t damaged_bytes = 0;
  uint64_t first_damaged_offset = 0;
  uint64_t unchecked_bytes = 0;
  std::optional<Error> reload_error;
};

Result<std::vector<Verdict>> Verify(TenantService& service, const VerifyCommand& command,
                                    const CancellationToken& token = {});

}  // namespace resident::server

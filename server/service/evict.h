#pragma once

#include "server/service/tenant_service.h"

namespace resident::server {

// As the RPC. It also ends loads whose callers have all left. Returns the bytes that it freed.
Result<uint64_t> Evict(TenantService& service, const std::string& name, const DeviceId& device,
                       HandleKind kind, bool force);

}  // namespace resident::server

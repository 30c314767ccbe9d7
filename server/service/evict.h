#pragma once

#include "server/service/tenant_manager.h"

namespace resident::server {

// As the RPC. It also ends loads whose callers have all left. Returns the bytes that it freed.
Result<uint64_t> Evict(TenantService& service, const std::string& name, const DeviceId& device,
                       HandleKind kind, bool force);

// As the RPC with a `tenant`. Returns the bytes that it freed.
Result<uint64_t> EvictIdleOfTenant(TenantService& caller, const TenantManager& tenants,
                                   const std::string& tenant, const DeviceId& device);

}  // namespace resident::server

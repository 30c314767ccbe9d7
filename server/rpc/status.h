#pragma once

#include "resident/v1/residency.pb.h"
#include "server/config/configuration.h"
#include "server/service/tenant_manager.h"
#include "server/service/tenant_service.h"

namespace resident::server {

// The server's status as the tenant of `service` sees it.
v1::GetStatusResponse StatusFor(const TenantService& service, const TenantManager& tenants,
                                const Configuration& configuration);

}  // namespace resident::server

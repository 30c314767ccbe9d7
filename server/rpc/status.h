#pragma once

#include "resident/v1/residency.pb.h"
#include "server/config/configuration.h"
#include "server/service/tenant_service.h"

namespace resident::server {

// As that catalog's tenant sees the server.
v1::GetStatusResponse StatusFor(const TenantService& service, const Configuration& configuration);

}  // namespace resident::server

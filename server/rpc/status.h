#pragma once

#include "resident/v1/residency.pb.h"
#include "server/catalog/catalog.h"
#include "server/config/configuration.h"

namespace resident::server {

// As that catalog's tenant sees the server.
v1::GetStatusResponse StatusFor(const Catalog& catalog, const Configuration& configuration);

}  // namespace resident::server

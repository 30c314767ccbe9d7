// What a name means on this node, in a cluster. docs/cluster.md gives the rules.
#pragma once

#include "server/service/tenant_service.h"

namespace resident::server {

// Whether other nodes decide what the name means here. They do unless it is this node's own.
bool IsClusterName(const TenantService& service, const std::string& name);

// This node's copy of a cluster name, if it is known to be current without asking anybody.
DatasetPtr FindCurrentCopy(const TenantService& service, const std::string& name);

// As TenantService::Find, but it first makes a cluster name a copy of the latest version. It learns
// which that is from the coordinator's record, or else by asking the other nodes.
Result<DatasetPtr> ResolveName(TenantService& service, const std::string& name);

}  // namespace resident::server

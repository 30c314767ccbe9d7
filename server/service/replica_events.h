#pragma once

#include "server/replica/replica_event.h"
#include "server/service/tenant_service.h"

namespace resident::server {

// Adds what has happened to one of the owner's replicas to the node's event log. A replica that is
// freed gives an event for each of its names.
void RecordReplicaEvent(TenantService& owner, const ReplicaEvent& event);

}  // namespace resident::server

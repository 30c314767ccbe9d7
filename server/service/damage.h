// Marks replicas whose bytes differ from their digest, also for later servers.
#pragma once

#include <string>

#include "server/service/tenant_service.h"

namespace resident::server {

// Condemns a replica whose memory has the digest `found`, and every user of a part that has a wrong
// block. If a wrong block lies in several parts, their other users are checked one by one.
Status Condemn(TenantService& owner, const ReplicaRef& replica, const Digest& found);

// The same for the replica with that id, in which a copy has met a wrong block. A full disk must
// not keep a reader from resuming, so the store's failure is ignored.
void CondemnSource(TenantService& owner, const std::string& replica_id);

}  // namespace resident::server

#pragma once

#include <memory>

#include "server/loader/byte_source.h"
#include "server/service/load_request.h"
#include "server/service/tenant_service.h"

namespace resident::server {

// A replica's memory as a source. It keeps the memory, but not the replica from being evicted.
OpenedSource ImageOf(const ReplicaView& replica);

// The content's other replicas on this node, as a source for one load. A replica whose
// bytes turn out to be wrong is marked as damaged. The arguments must outlive the result.
std::unique_ptr<ByteSource> NewReplicaSource(TenantService& service, const LoadRequest& load);

}  // namespace resident::server

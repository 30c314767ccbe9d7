#pragma once

#include <grpcpp/grpcpp.h>

#include <functional>
#include <memory>
#include <string>

#include "server/rpc/grpc/cancellation_watcher.h"
#include "server/service/tenant_manager.h"

namespace resident::server {

// resident.peers.v1.Peer, as the node with that id and name.
std::unique_ptr<grpc::Service> NewPeerService(const TenantManager& tenants,
                                              CancellationWatcher& cancellations, std::string id,
                                              std::string name,
                                              std::function<void(uint64_t bytes)> on_sent);

}  // namespace resident::server

#pragma once

#include <grpcpp/grpcpp.h>

#include <functional>
#include <memory>
#include <string>

#include "server/catalog/catalogs.h"

namespace resident::server {

// resident.peers.v1.Peer, as the node with that id and name.
std::unique_ptr<grpc::Service> NewPeerService(const Catalogs& catalogs, std::string id,
                                              std::string name,
                                              std::function<void(uint64_t bytes)> on_sent);

}  // namespace resident::server

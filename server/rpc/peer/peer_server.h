#pragma once

#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "server/rpc/grpc/cancellation_watcher.h"
#include "server/rpc/peer/peer_client.h"
#include "server/rpc/peer/peer_credentials.h"
#include "server/rpc/peer/peer_listener.h"
#include "server/rpc/peer/stream_server.h"
#include "server/service/tenant_manager.h"

namespace resident::server {

// What a PeerServer uses. Everything that it refers to must outlive the server.
struct PeerContext {
  const TenantManager& tenants;
  CancellationWatcher& cancellations;
  Metrics& metrics;
  PeerClient& peers;
  std::string node_name;
};

// From Start until it is destroyed, serves resident.peers.v1.Peer to the cluster's other nodes,
// checks their health, and asks them for new versions of the names that this node's clients watch.
class PeerServer {
 public:
  ~PeerServer();

  Status Start(const std::string& address, const PeerCredentials& credentials,
               const PeerContext& context);

 private:
  std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::optional<StreamServer> streams_;
  std::optional<PeerListener> listener_;
  std::jthread health_checker_;
  std::jthread version_poller_;
};

}  // namespace resident::server

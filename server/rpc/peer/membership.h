#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/owned.h"
#include "server/rpc/grpc/cancellation_watcher.h"
#include "server/rpc/peer/peer_client.h"
#include "server/rpc/peer/peer_credentials.h"
#include "server/service/tenant_manager.h"

namespace resident::server {

// This server's part in a cluster. It can ask the others from the start, and answers them once
// there are catalogs.
class Membership {
 public:
  struct Meter {
    std::function<void(bool sent, uint64_t bytes)> on_bytes;
    std::function<void(size_t up, size_t down)> on_health_check;
  };

  static Result<std::unique_ptr<Membership>> Open(const ClusterDeclaration& cluster,
                                                  const std::string& node_name, const Meter& meter);

  Membership(ClusterDeclaration cluster, PeerCredentials credentials, std::string node_name,
             Meter meter);

  PeerClient& peers() { return peers_; }

  // While the result lasts it answers the other nodes, notices when they come and go, and looks
  // for new versions of the names that are watched here.
  Result<std::shared_ptr<void>> Serve(const TenantManager& tenants,
                                      CancellationWatcher& cancellations);

 private:
  const ClusterDeclaration cluster_;
  const PeerCredentials credentials_;
  const std::string node_name_;
  const Meter meter_;
  PeerClient peers_;
};

}  // namespace resident::server

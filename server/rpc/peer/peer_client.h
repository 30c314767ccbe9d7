#pragma once

#include <deque>
#include <functional>
#include <string>

#include "common/id.h"
#include "server/cluster/peers.h"
#include "server/config/cluster.h"
#include "server/rpc/peer/peer_directory.h"

namespace resident::server {

// This node's way to the others.
class PeerClient final : public Peers {
 public:
  PeerClient(const ClusterDeclaration& cluster,
             std::shared_ptr<grpc::ChannelCredentials> credentials,
             std::function<void(uint64_t bytes)> on_received);

  const std::string& id() const { return id_; }

  PeerAnswers Locate(const PeerQuery& query) override;
  bool Discover() override { return directory_.Refresh(); }
  Result<Description> Describe(const std::string& tenant, const Holding& holding, bool with_digest,
                               const std::stop_token& stop) override;
  FilePtr Open(const std::string& tenant, const Holding& holding, uint64_t size,
               const std::stop_token& stop) override;
  void Report(const std::string& tenant, const Holding& holding, uint64_t bytes,
              const Status& outcome) override;

  struct Health {
    size_t up = 0;
    size_t down = 0;
    bool any_silent = false;  // A node has accepted the question, and has not answered in time.
  };

  // Asks every node, also those that have stopped answering.
  Health CheckHealth();

  // These two are for the RPCs ListNodes and ListDatasets.
  void AddNodes(v1::ListNodesResponse& nodes);
  Result<v1::ListDatasetsResponse> List(const std::string& tenant,
                                        const v1::ListDatasetsRequest& request);

 private:
  struct Answer {
    std::string address;
    grpc::Status status;
    wire::LocateResponse response;
  };

  // One for each node but this.
  std::vector<Answer> Ask(const wire::LocateRequest& request, bool include_silent);
  void Note(Link& link, const Answer& answer) const;

  const std::string id_ = RandomToken();
  const std::function<void(uint64_t)> on_received_;
  PeerDirectory directory_;
};

}  // namespace resident::server

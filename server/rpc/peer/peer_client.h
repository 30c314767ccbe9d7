#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/id.h"
#include "server/cluster/coordinator.h"
#include "server/rpc/peer/peer_directory.h"
#include "server/telemetry/metrics.h"

namespace resident::server {

// Calls the cluster's other nodes over gRPC. Thread-safe.
class PeerClient final : public Peers {
 public:
  // `peers` are the HOST:PORT entries of the configuration file. `address` is where other nodes
  // reach this one, if that is known. `metrics` and `coordinator`, which may be null, must outlive
  // the client.
  PeerClient(std::vector<std::string> peers, std::string address, PeerCredentials credentials,
             Coordinator* coordinator, Metrics& metrics);

  // Returns the random id by which this node recognizes its own address among its peers.
  const std::string& id() const { return id_; }

  PeerAnswers Locate(const PeerQuery& query) override;
  PeerAnswers Ask(const std::vector<std::string>& addresses, const PeerQuery& query) override;
  bool Discover() override { return directory_.Refresh(); }
  Result<Description> Describe(const std::string& tenant, const Holding& holding, bool with_digest,
                               const CancellationToken& stop) override;
  FilePtr Open(const std::string& tenant, const Holding& holding, uint64_t size,
               const CancellationToken& stop) override;
  void Report(const std::string& tenant, const Holding& holding, uint64_t bytes,
              const Status& outcome) override;

  // Asks every listed peer, also those that have timed out. Returns whether to check again at once,
  // because a node has timed out or has just gone down. Only one thread may call it.
  bool CheckHealth();

  // Adds every other node to the reply of ListNodes, with an error if the node does not answer.
  void AddNodes(v1::ListNodesResponse& nodes);

  // Forwards a ListDatasets request to the node that the request names.
  Result<v1::ListDatasetsResponse> ListDatasets(const std::string& tenant,
                                                const v1::ListDatasetsRequest& request);

 private:
  struct Answer {
    std::string address;
    grpc::Status status;
    wire::LocateResponse response;
  };

  using Connections = std::vector<std::shared_ptr<PeerConnection>>;

  Connections ConnectTo(const std::vector<std::string>& addresses);
  PeerAnswers LocateOn(const Connections& peers, const PeerQuery& query) const;

  // Calls Locate on the nodes at once, and returns one answer for each other node. Only a health
  // check calls the nodes that have timed out.
  std::vector<Answer> Broadcast(const Connections& peers, const wire::LocateRequest& request,
                                bool is_health_check) const;

  void UpdateState(PeerConnection& peer, const Answer& answer) const;

  const std::string id_ = RandomToken();
  const std::string address_;
  Coordinator* const coordinator_;
  Metrics& metrics_;
  PeerDirectory directory_;
  size_t nodes_up_ = 0;  // As of the last health check.
};

}  // namespace resident::server

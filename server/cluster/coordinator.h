// What Kubernetes knows and decides for a cluster, as the service layer sees it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/cluster/peers.h"

namespace resident::server {

// What a name means in the cluster.
struct NameRecord {
  std::string content;  // Empty until a declared name has a version.
  uint64_t version = 0;
  bool is_declared = false;         // A Dataset object declares the name.
  std::string failure;              // Why a node could not load a declared name.
  bool is_being_read_here = false;  // This node may have a version that it has yet to record.
};

// The right to read some data's origin, or to build it. It lasts until its last reference goes.
using Claim = std::shared_ptr<void>;

// Only TryClaim and ListServers call the API server. The rest answer from watches. Thread-safe.
class Coordinator {
 public:
  virtual ~Coordinator() = default;

  virtual std::optional<NameRecord> FindName(const std::string& tenant,
                                             const std::string& name) const = 0;

  // Fails, with the cause, while the watches are broken.
  virtual Status CheckConnected() const = 0;

  // The addresses of a few other nodes that have the data, or nothing if it has no record.
  virtual std::optional<std::vector<std::string>> FindHolders(const PeerQuery& query) const = 0;

  // Returns null while another node has the claim. Requests on one node share it. If the API server
  // does not answer, every node gets one, which costs only time. After a success, FindHolders knows
  // of every node that had the claim before and has loaded the data.
  virtual Claim TryClaim(const PeerQuery& query) = 0;

  // The addresses of all the cluster's servers.
  virtual Result<std::vector<std::string>> ListServers() = 0;

  // Says that this node's names, replicas or tenants may have changed. It does not block.
  virtual void NoteLocalChange() = 0;
};

}  // namespace resident::server

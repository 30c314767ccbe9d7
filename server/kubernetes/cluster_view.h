#pragma once

#include <memory>
#include <string>

#include "server/base/alarm.h"
#include "server/config/cluster.h"
#include "server/kubernetes/load_leases.h"
#include "server/kubernetes/record.h"

namespace resident::server::kubernetes {

// A server's three watches: the records, the Leases and its own Node. Thread-safe.
class ClusterView final : public Coordinator {
 public:
  // It waits a moment for the first answers, but does not fail if the API server is down.
  static Result<std::unique_ptr<ClusterView>> Open(const ClusterDeclaration& cluster,
                                                   const std::string& node,
                                                   const std::string& pod_ip);

  std::optional<NameRecord> FindName(const std::string& tenant,
                                     const std::string& name) const override;
  Status CheckConnected() const override;
  std::optional<std::vector<std::string>> FindHolders(const PeerQuery& query) const override;
  Claim TryClaim(const PeerQuery& query) override;
  Result<std::vector<std::string>> ListServers() override;
  void NoteLocalChange() override { changes.WakeBy(Now()); }

  const std::string node;
  const std::string address;  // Where other nodes reach this one.
  const bool has_listed_peers;
  const std::unique_ptr<ApiClient> api;
  Alarm changes{Now};  // It is due when a record, the Node or this node's own state has changed.
  Records records;
  LoadLeases leases;
  Informer<Node> own_node;

 private:
  ClusterView(const ClusterDeclaration& cluster, std::unique_ptr<ApiClient> client,
              const std::string& node, const std::string& pod_ip);

  std::string IdOf(const PeerQuery& query) const;

  Mutex mutex_;
  std::vector<std::string> servers_ GUARDED_BY(mutex_);
  Time servers_expire_ GUARDED_BY(mutex_);
};

}  // namespace resident::server::kubernetes

#include "server/kubernetes/cluster_view.h"

#include "server/model/names.h"
#include "server/telemetry/log.h"

namespace resident::server::kubernetes {

Result<std::unique_ptr<ClusterView>> ClusterView::Open(const ClusterDeclaration& cluster,
                                                       const std::string& node,
                                                       const std::string& pod_ip) {
  if (pod_ip.empty()) {
    return Fail(kInvalidArgument,
                "the cluster has `kubernetes: true`, so the server needs --pod-ip, and its Node's "
                "name as --node-name.");
  }
  ASSIGN_OR_RETURN(std::unique_ptr<ApiClient> api, ApiClient::Open(cluster.service_account));
  std::unique_ptr<ClusterView> view(new ClusterView(cluster, std::move(api), node, pod_ip));
  const Time deadline = Now() + std::chrono::seconds(2);
  view->records.AwaitFirstTry(deadline);
  view->leases.watcher().AwaitFirstTry(deadline);
  return view;
}

ClusterView::ClusterView(const ClusterDeclaration& cluster, std::unique_ptr<ApiClient> client,
                         const std::string& node, const std::string& pod_ip)
    : node(node),
      address(JoinHostAndPort(pod_ip, PortOf(cluster.address))),
      has_listed_peers(!cluster.peers.empty()),
      api(std::move(client)),
      records(*api, [this] { changes.WakeBy(Now()); }),
      leases(*api, node, [this] { changes.WakeBy(Now()); }),
      own_node(*api, {kNodesPath, "fieldSelector=metadata.name%3D" + node},
               [this] { changes.WakeBy(Now()); }) {}

std::optional<NameRecord> ClusterView::FindName(const std::string& tenant,
                                                const std::string& name) const {
  const std::string id = IdOfName(tenant, name);
  // The claim is read before the record, because it ends only after the record has been written.
  const bool is_claimed = leases.FindClaim(id) != nullptr;
  const Records::Entry record = records.Find(id);
  if (!record) return std::nullopt;
  // A listed peer may have a later version without writing a record, so the peers must be asked.
  if (!record->is_declared() && (record->content.empty() || has_listed_peers)) return std::nullopt;
  return NameRecord{record->content, record->version, record->is_declared(),
                    record->failure.message, is_claimed && record->is_declared()};
}

Status ClusterView::CheckConnected() const {
  RETURN_IF_ERROR(records.CheckConnected());
  RETURN_IF_ERROR(leases.watcher().CheckConnected());
  return own_node.CheckConnected();
}

std::optional<std::vector<std::string>> ClusterView::FindHolders(const PeerQuery& query) const {
  const Records::Entry record = records.Find(IdOf(query));
  if (!record) return std::nullopt;
  std::vector<std::string> holders = record->holders;
  std::erase(holders, address);
  return holders;
}

Claim ClusterView::TryClaim(const PeerQuery& query) {
  const std::string id = IdOf(query);
  if (id.empty()) return std::make_shared<bool>();
  const Result<Claim> claim = leases.TryClaim(id);
  if (claim && *claim) std::ignore = records.Refresh(id);
  if (claim) return *claim;
  LogFailure("kubernetes_failed", "a load goes ahead without a Lease: ", claim.error());
  return std::make_shared<bool>();
}

// Any tenant can ask for the list, so it is kept for a while.
Result<std::vector<std::string>> ClusterView::ListServers() {
  {
    const MutexLock lock(mutex_);
    if (Now() < servers_expire_) return servers_;
  }
  std::vector<std::string> servers;
  const Watcher::Collection pods = ServerPod::CollectionIn(*api);
  RETURN_IF_ERROR(ListObjects(*api, Cat(pods.path, "?", pods.selector), [&](const Json& object) {
    if (ServerPod pod = ServerPod::Parse(object); !pod.address.empty())
      servers.push_back(std::move(pod.address));
  }));
  const MutexLock lock(mutex_);
  servers_expire_ = Now() + std::chrono::seconds(10);
  return servers_ = std::move(servers);
}

// Returns "" for data that no other node can know, such as a local file under an automatic name.
std::string ClusterView::IdOf(const PeerQuery& query) const {
  if (!query.key.empty()) return IdOfKey(query.tenant, query.name, query.key);
  std::string id = IdOfName(query.tenant, query.name);
  const Records::Entry named = records.Find(id);
  if (named && (named->is_declared() || named->content == query.content)) return id;
  return query.origin.empty() ? "" : IdOfOrigin(query.tenant, query.origin);
}

}  // namespace resident::server::kubernetes

#include "server/kubernetes/node_agent.h"

#include "server/model/names.h"
#include "server/telemetry/log.h"

namespace resident::server::kubernetes {
namespace {

// The scheduler and many controllers get every write of a Node, so those are kept few and small.
constexpr std::chrono::seconds kLabelWriteInterval{1};
constexpr size_t kMaxLabels = 256;

constexpr std::chrono::seconds kRetryInterval{2};

// The ids of the records by which other nodes may look for the dataset.
std::vector<std::string> RecordIdsOf(const std::string& tenant, const Dataset& dataset) {
  const std::string& name = dataset.version->name;
  const std::optional<Provenance>& provenance = dataset.sighting.provenance;
  std::vector<std::string> ids;
  if (!dataset.options.automatic) ids.push_back(IdOfName(tenant, name));
  if (provenance && !provenance->key.empty())
    ids.push_back(IdOfKey(tenant, StemOf(name), provenance->key));
  if (const std::string origin = OriginOf(dataset.sighting); !origin.empty())
    ids.push_back(IdOfOrigin(tenant, origin));
  return ids;
}

// Every node reads the same configuration file, so the file's names need no record.
bool IsOwnName(const DatasetOptions& options) {
  return !options.automatic && !options.copied && !options.declared;
}

}  // namespace

NodeAgent::NodeAgent(ClusterView& cluster, const TenantManager& tenants)
    : cluster_(cluster), tenants_(tenants), thread_([this] { Run(); }) {}

// It rests for as long as it has worked, so that a busy node batches its changes.
void NodeAgent::Run() {
  const CancellationToken closing = cluster_.api->closing().token();
  std::string last_reason;
  for (cluster_.NoteLocalChange(); cluster_.changes.Sleep(closing);) {
    const Time begun = Now();
    const Status status = Reconcile();
    const std::string reason = status.error_or(Error()).reason;
    if (std::exchange(last_reason, reason) != reason && !status && !closing.stop_requested()) {
      LogFailure("kubernetes_failed",
                 "cannot tell the cluster what this node has: ", status.error());
    }
    if (!status) cluster_.NoteLocalChange();
    SleepFor(status ? std::min<Duration>(Now() - begun, kRetryInterval) : kRetryInterval, closing);
  }
}

Status NodeAgent::Reconcile() {
  // The replicas of a server that is stopping stay with their readers, and so do the labels.
  if (!cluster_.records.is_synced() || !cluster_.own_node.is_synced() ||
      tenants_.operator_service().stopping.token().stop_requested())
    return {};
  const auto node = cluster_.own_node.Find(cluster_.node);
  if (!node)
    return Fail(kNodeNotFound, "there is no Node ", Quote(cluster_.node), ". Check --node-name.");

  // A claim ends only after its data has a name, so the list of claims is read first.
  const std::vector<std::string> released = cluster_.leases.Released();
  const std::vector<Records::Entry> records = cluster_.records.All();
  const DatasetReconciler::Progress progress = datasets_.Reconcile(records, *node);
  if (!cluster_.CheckConnected()) return {};

  for (const auto& service : tenants_.all()) RemoveEndedCopies(*service);
  declared_.clear();
  for (const Records::Entry& record : records) {
    if (record->is_declared()) declared_.insert(record.key);
  }
  Residents residents;
  for (const auto& service : tenants_.all()) {
    for (const DatasetPtr& dataset : service->registry.All()) {
      if (IsOwnName(dataset->options)) RETURN_IF_ERROR(AnnounceName(*service, *dataset));
      const Content& content = *dataset->version->content;
      if (!service->node.replicas.PeekMemory(content)) continue;
      for (const std::string& id : RecordIdsOf(service->tenant.name, *dataset)) {
        // This node's own data under a Dataset's name must not draw that Dataset's pods.
        if (dataset->options.copied || !declared_.contains(id)) residents[id] = content.id();
      }
    }
  }
  RETURN_IF_ERROR(WithdrawRemovedNames(records));
  for (const std::string& id : released) RETURN_IF_ERROR(ReleaseLease(id, residents));
  return UpdateLabels(*node, residents, progress);
}

// A copy without a record may be of a listed peer's name. The next open then decides.
void NodeAgent::RemoveEndedCopies(TenantService& service) const {
  for (const DatasetPtr& dataset : service.registry.All()) {
    if (!dataset->options.copied) continue;
    const std::string& name = dataset->version->name;
    const std::string id = IdOfName(service.tenant.name, name);
    if (cluster_.records.Find(id) || (cluster_.has_listed_peers && !declared_.contains(id)))
      continue;
    std::ignore = service.names.ReplaceCopy(name, dataset, nullptr);
  }
}

// A new version replaces the record's, so the order of the API server's writes decides which is the
// latest. Only for a version from before this process, which may never have been recorded, do the
// nodes' clocks decide.
Status NodeAgent::AnnounceName(const TenantService& service, const Dataset& dataset) {
  const Version& version = *dataset.version;
  const std::string id = IdOfName(service.tenant.name, version.name);
  const bool is_unannounced = !announced_.contains(id) || announced_.at(id) != dataset.made;
  RETURN_IF_ERROR(cluster_.records.Update(id, [&](Record& record) {
    const bool is_latest = is_unannounced && dataset.made > std::min(started_, record.made);
    const bool is_anothers = !record.owner.empty() && record.owner != cluster_.node;
    if (record.is_declared() || (is_anothers && !is_latest)) return;
    if (record.content != version.content->id()) {
      record.tenant = service.tenant.name;
      record.name = version.name;
      record.content = version.content->id();
      record.version = std::max(record.version + 1, version.number);
      record.size = version.content->layout().size;
      record.holders = {cluster_.address};
    }
    if (is_unannounced && !std::ranges::contains(record.holders, cluster_.address))
      record.holders.push_back(cluster_.address);
    record.owner = cluster_.node;
    record.made = dataset.made;
  }));
  announced_[id] = dataset.made;
  return {};
}

// A name that this node has only lost, with its state directory, stays for the sake of its copies.
Status NodeAgent::WithdrawRemovedNames(const std::vector<Records::Entry>& records) {
  for (const Records::Entry& record : records) {
    const TenantManager::ServiceRef service =
        record->owner == cluster_.node ? tenants_.Find(record->tenant) : nullptr;
    if (!service || service->store->LastRemoval(record->name) < record->made) continue;
    RETURN_IF_ERROR(cluster_.records.Delete(record));
    announced_.erase(record.key);
  }
  return {};
}

// The nodes that wait for the Lease must find this one in the record once the Lease is gone.
Status NodeAgent::ReleaseLease(const std::string& id, const Residents& residents) {
  if (const auto resident = residents.find(id); resident != residents.end()) {
    RETURN_IF_ERROR(cluster_.records.Update(id, [&](Record& record) {
      if (id.starts_with("name-") && record.content != resident->second) return;
      if (std::ranges::contains(record.holders, cluster_.address)) return;
      record.holders.insert(record.holders.begin(), cluster_.address);
      if (record.holders.size() > Record::kMaxHolders) record.holders.pop_back();
    }));
  }
  return cluster_.leases.Delete(id);
}

Status NodeAgent::UpdateLabels(const Node& node, const Residents& residents,
                               const DatasetReconciler::Progress& progress) {
  std::vector<Records::Entry> records = cluster_.records.All();
  std::ranges::stable_partition(records,
                                [](const Records::Entry& record) { return record->is_declared(); });
  Labels wanted;
  for (const Records::Entry& record : records) {
    if (wanted.size() >= kMaxLabels && !record->is_declared()) break;
    const std::string key = Cat(kHoldsPrefix, record->label);
    if (progress.failed.contains(record.key)) wanted[Cat(kFailedPrefix, record->label)] = "true";
    if (progress.loading.contains(record.key)) {
      if (node.labels.contains(key)) wanted[key] = node.labels.at(key);
    } else if (residents.contains(record.key)) {
      wanted[key] = residents.at(record.key);
    }
  }

  Json changes = Json::object();
  for (const auto& [key, value] : node.labels) {
    const bool is_ours = key.starts_with(kHoldsPrefix) || key.starts_with(kFailedPrefix);
    if (is_ours && !wanted.contains(key)) changes[key] = nullptr;
  }
  for (const auto& [key, value] : wanted) {
    if (!node.Matches({{key, value}})) changes[key] = value;
  }
  if (changes.empty()) return {};
  if (Now() < next_label_write_) {
    cluster_.changes.WakeBy(next_label_write_);
    return {};
  }
  next_label_write_ = Now() + kLabelWriteInterval;
  ASSIGN_OR_RETURN(const Json patched,
                   cluster_.api->MergePatch(Cat(kNodesPath, "/", cluster_.node),
                                            {{"metadata", {{"labels", changes}}}}));
  cluster_.own_node.Remember(patched);
  return {};
}

}  // namespace resident::server::kubernetes

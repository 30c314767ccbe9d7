#include "server/kubernetes/controller.h"

#include <set>

#include "server/base/alarm.h"
#include "server/kubernetes/load_leases.h"
#include "server/kubernetes/placement.h"
#include "server/telemetry/log.h"

namespace resident::server::kubernetes {
namespace {

// The controller looks at least this often, for edits of the file and for timeouts.
constexpr std::chrono::seconds kPassInterval{1};

// A node's label follows its entry among a record's holders within this time.
constexpr std::chrono::seconds kLabelDelay{5};

// A Lease without renewals, and a record that has no data behind it, are deleted after this long.
constexpr std::chrono::minutes kGarbageAge{10};

// This record's random label is the key from which the labels of Datasets are made. So a Dataset
// that is created again has the same label, and yet nobody can tell a label from a guessed name.
constexpr const char* kLabelKeyId = "label-key";

// Every server keeps every record, and a Node may have a label for each.
constexpr size_t kMaxDatasetsOfATenant = 256;

class Controller {
 public:
  Controller(ApiClient& api, const ConfigFile& file) : api_(api), file_(file) {}

  // A large cluster gets fewer passes, because each may write a record that all servers watch.
  void Run() {
    const CancellationToken closing = api_.closing().token();
    do {
      changes_.WakeBy(Now() + kPassInterval);
      if (auto edited = ConfigFile::Read(file_.path)) file_ = *std::move(edited);
      if (IsConnected()) Reconcile();
    } while (SleepFor(std::chrono::milliseconds(100 + servers_.size()), closing) &&
             changes_.Sleep(closing));
  }

 private:
  bool IsConnected() const {
    return std::ranges::all_of(
        std::initializer_list<const Watcher*>{&datasets_, &records_, &nodes_, &pods_, &leases_},
        [](const Watcher* watcher) { return watcher->CheckConnected().has_value(); });
  }

  void Reconcile() {
    FindRunningServers();
    Report(kLabelKeyId,
           records_.Update(kLabelKeyId, [](Record& record) { record.name = kLabelKeyId; }));
    const Records::Entry label_key = records_.Find(kLabelKeyId);
    if (!label_key) return;

    // The Datasets that have records come first, so that a new one cannot take their place.
    auto datasets = datasets_.All();
    std::ranges::stable_partition(datasets, [this](const auto& dataset) {
      const Records::Entry record = records_.Find(IdOfName(TenantOf(*dataset), dataset->name));
      return record && record->declared.in_namespace == dataset->in_namespace;
    });
    std::set<std::string> declared = {kLabelKeyId};
    dataset_counts_.clear();
    for (const auto& dataset : datasets)
      Report(dataset.key, ReconcileDataset(*dataset, label_key->label, declared));
    for (const Records::Entry& record : records_.All()) {
      if (!declared.contains(record.key)) Report(record.key, ReconcileRecord(record));
    }
    for (const auto& lease : leases_.All()) {
      if (Now() < lease.changed + kGarbageAge) continue;
      Report(lease.key, api_.Delete(Cat(LoadLease::CollectionIn(api_).path, "/", lease.key),
                                    lease.resource_version));
    }
  }

  void FindRunningServers() {
    servers_.clear();
    std::set<std::string> seen;
    for (const auto& pod : pods_.All()) {
      const auto node = nodes_.Find(pod->node);
      if (pod->is_running && node && seen.insert(pod->node).second)
        servers_.push_back({pod->node, pod->address, node});
    }
  }

  // Returns "" if the Dataset's namespace belongs to no tenant.
  std::string TenantOf(const DatasetObject& dataset) const {
    for (const TenantDeclaration& declared : file_.config.tenants) {
      if (std::ranges::contains(declared.namespaces, dataset.in_namespace))
        return declared.tenant.name;
    }
    return "";
  }

  // Adds the id of the Dataset's record to `declared`.
  Status ReconcileDataset(const DatasetObject& dataset, const std::string& label_key,
                          std::set<std::string>& declared) {
    const auto refuse = [&](const char* reason, const std::string& message) {
      return WriteStatus(api_, datasets_, dataset, {reason, message, /*is_failure=*/true});
    };
    const std::string tenant = TenantOf(dataset);
    if (tenant.empty()) {
      return refuse("NoTenant",
                    Cat("The namespace ", dataset.in_namespace,
                        " belongs to no tenant. Ask Resident's operator to add it to one."));
    }
    const std::string id = IdOfName(tenant, dataset.name);
    if (declared.contains(id)) {
      return refuse("NameTaken",
                    "Another namespace of the same tenant has a Dataset of this name. Use that "
                    "one, or rename this one.");
    }
    if (++dataset_counts_[tenant] > kMaxDatasetsOfATenant) {
      return refuse("TooManyDatasets", Cat("A tenant can have at most ", kMaxDatasetsOfATenant,
                                           " Datasets. Delete another one."));
    }
    declared.insert(id);

    const bool is_settled = IsSettled(records_.Find(id));
    Record placed;
    DatasetStatus status;
    RETURN_IF_ERROR(records_.Update(id, [&](Record& record) {
      if (!record.is_declared() || record.declared.in_namespace != dataset.in_namespace) {
        record = {.label = SecureHash(Cat(label_key, "/", id)),
                  .tenant = tenant,
                  .name = dataset.name,
                  .version = record.version};
      }
      if (record.declared.revision != dataset.declared.revision ||
          record.declared.declaration != dataset.declared.declaration)
        record.failure = {};
      record.declared = dataset.declared;
      UpdateHolders(record, servers_, is_settled);
      status = PlaceDataset(record, dataset.replicas, servers_);
      placed = record;
    }));
    status.record = &placed;
    return WriteStatus(api_, datasets_, dataset, status);
  }

  // For a record that no Dataset declares now.
  Status ReconcileRecord(const Records::Entry& record) {
    const bool is_abandoned = record->holders.empty() && !nodes_.Find(record->owner) &&
                              Now() > record.changed + kGarbageAge;
    if (record->is_declared() || is_abandoned) return records_.Delete(record);
    return records_.Update(record.key, [&](Record& latest) {
      if (latest == *record) UpdateHolders(latest, servers_, IsSettled(record));
    });
  }

  static bool IsSettled(const Records::Entry& record) {
    return record && Now() > record.changed + kLabelDelay;
  }

  // The next pass tries again, so a failure is logged only the first time.
  void Report(const std::string& object, const Status& status) {
    if (status) {
      failing_.erase(object);
    } else if (failing_.insert(object).second && !status.error().Is(kCancelled)) {
      LogFailure("kubernetes_failed", Cat("cannot update ", Quote(object), ": "), status.error());
    }
  }

  ApiClient& api_;
  ConfigFile file_;
  std::vector<RunningServer> servers_;
  std::map<std::string, size_t> dataset_counts_;  // By tenant, so far in this pass.
  std::set<std::string> failing_;
  Alarm changes_{Now};
  const std::function<void()> on_change_ = [this] { changes_.WakeBy(Now()); };
  Informer<DatasetObject> datasets_{api_, DatasetObject::Collection(), on_change_};
  Records records_{api_, on_change_};
  Informer<Node> nodes_{api_, {kNodesPath}, on_change_};
  Informer<ServerPod> pods_{api_, ServerPod::CollectionIn(api_), on_change_};
  Informer<LoadLease> leases_{api_, LoadLease::CollectionIn(api_), [] {}};
};

}  // namespace

Status RunController(const ConfigFile& file, const CancellationToken& stop) {
  const std::optional<ClusterDeclaration>& cluster = file.config.cluster;
  if (!cluster || !cluster->kubernetes) {
    return Fail(kInvalidArgument,
                "--controller needs a configuration file whose cluster has `kubernetes: true`.");
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<ApiClient> api, ApiClient::Open(cluster->service_account));
  const auto link = api->closing().CancelWith(stop);
  Log(Level::kInfo, "controller_started", "the controller has started");
  Controller(*api, file).Run();
  return {};
}

}  // namespace resident::server::kubernetes

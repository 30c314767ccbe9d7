#include "server/telemetry/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include "common/release.h"
#include "server/model/names.h"

namespace resident::server {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Histogram;
using Buckets = Histogram::BucketBoundaries;

// From the Acquire of a resident dataset to the load of a large one from a disk.
const Buckets kSeconds = {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.1, 1, 10, 60, 600};

// The gauges, which are read off the server's state at each scrape.
class Gauges final : public prometheus::Collectable {
 public:
  Gauges(const TenantManager& tenants, const Configuration& configuration)
      : tenants_(tenants), configuration_(configuration) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    prometheus::Registry registry;
    const Add add = [&](const char* name, const char* help, const prometheus::Labels& labels,
                        double value) {
      prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add(labels).Increment(
          value);
    };
    add("resident_build_info", "The server's release.", {{"release", kRelease}}, 1);
    AddConfiguration(add);
    AddDevices(add);
    if (const Coordinator* coordinator = tenants_.operator_service().node.coordinator) {
      add("resident_kubernetes_connected", "0 while the server cannot watch the API server.", {},
          coordinator->CheckConnected().has_value());
    }
    const Quota& disk = tenants_.operator_service().blobs.cache().limit();
    add("resident_disk_cache_bytes", "What the disk cache holds.", {}, disk.used());
    add("resident_disk_cache_limit_bytes", "The most that it may hold.", {}, disk.limit());
    for (const auto& service : tenants_.all()) {
      AddDatasets(add, *service);
      if (!service->tenant.is_operator()) AddTenant(add, *service);
    }
    return registry.Collect();
  }

 private:
  using Add = std::function<void(const char*, const char*, const prometheus::Labels&, double)>;

  void AddConfiguration(const Add& add) const {
    const Configuration::State state = configuration_.state();
    add("resident_ready", "1 if every preloaded dataset is resident.", {}, state.ready);
    add("resident_config_valid", "0 while the configuration file has an edit that was refused.", {},
        !state.error);
    for (const auto& [name, lazy, delays_readiness, error] : state.pending) {
      add("resident_dataset_pending", "A declared dataset that is not yet as declared.",
          {{"dataset", name},
           {"lazy", lazy ? "true" : "false"},
           {"reason", error ? error->reason : "LOADING"}},
          1);
    }
  }

  void AddDevices(const Add& add) const {
    NodeState& node = tenants_.operator_service().node;
    const std::vector<ReplicaReport> replicas = node.replicas.ReportAll();
    for (const auto& device : node.devices.all()) {
      const prometheus::Labels labels = {{"device", device->id().text}};
      const ReplicaTotals totals = TotalsOf(replicas, device.get());
      add("resident_memory_bytes", "What the replicas take.", labels, totals.resident);
      add("resident_saved_bytes", "What a private copy for each lease would take beyond that.",
          labels, totals.saved);
      add("resident_net_saved_bytes", "What the current readers would need more without Resident.",
          labels, tenants_.NetSavedOn(*device, replicas));
      add("resident_leases", "Leases that are held.", labels, totals.leases);
      add("resident_loads_in_progress", "Replicas that are loading.", labels, totals.loads);
      add("resident_damaged_replicas", "Damaged replicas that still have readers.", labels,
          totals.damaged);
      const auto [capacity, budget, charged, promised, waiting] =
          node.BudgetOf(*device).UsageOf({});
      add("resident_promised_bytes", "Free memory that is kept for callers.", labels, promised);
      add("resident_waiting_requests", "Requests that wait for memory.", labels, waiting);
      if (budget) add("resident_budget_bytes", "The most that replicas may take.", labels, *budget);
      if (!capacity) continue;
      add("resident_device_size_bytes", "The device's memory.", labels, capacity->total);
      add("resident_device_free_bytes", "What no process uses of it.", labels, capacity->free);
    }
    if (const Device* cache = node.devices.host_cache()) {
      const MemoryBudget::Usage usage = node.BudgetOf(*cache).UsageOf({});
      add("resident_host_cache_bytes", "What the host cache holds.", {}, usage.charged);
      add("resident_host_cache_limit_bytes", "The most that it may hold.", {},
          usage.limit.value_or(0));
      add("resident_host_cache_leases", "Suspended readers whose data it holds.", {},
          TotalsOf(replicas, cache).leases);
      add("resident_host_cache_waiting_requests", "Copies that wait for space in it.", {},
          usage.waiting);
    }
  }

  static void AddTenant(const Add& add, const TenantService& service) {
    const Tenant& tenant = service.tenant;
    add("resident_tenant_leases", "Leases that a tenant holds.", {{"tenant", tenant.name}},
        service.node.replicas.lease_count(tenant.name));
    add("resident_tenant_metadata_bytes", "What a tenant's names, tensor lists and metadata take.",
        {{"tenant", tenant.name}}, service.metadata.used());
    add("resident_tenant_durable_bytes", "What a tenant's durable files take.",
        {{"tenant", tenant.name}}, service.blobs.stored_bytes());
    add("resident_tenant_disk_cache_bytes", "What a tenant's data takes of the disk cache.",
        {{"tenant", tenant.name}}, service.blobs.cache().bytes());
    if (const Device* cache = service.node.devices.host_cache()) {
      add("resident_tenant_host_cache_bytes", "What a tenant's data takes of the host cache.",
          {{"tenant", tenant.name}}, service.node.BudgetOf(*cache).UsageOf(tenant).charged);
    }
    for (const auto& device : service.node.devices.all()) {
      const prometheus::Labels labels = {{"tenant", tenant.name}, {"device", device->id().text}};
      add("resident_tenant_memory_bytes", "What a tenant's replicas take.", labels,
          service.node.BudgetOf(*device).UsageOf(tenant).charged);
      if (tenant.quota)
        add("resident_tenant_quota_bytes", "The most that they may take.", labels, *tenant.quota);
    }
  }

  // Automatic names would make series without limit, so only the largest are listed. One whose data
  // also has a registered name is listed under that.
  static std::vector<DatasetPtr> ListedDatasets(const TenantService& service) {
    constexpr size_t kMaxAutomatic = 64;
    const auto is_automatic = [](const DatasetPtr& dataset) { return dataset->options.automatic; };
    std::vector<DatasetPtr> datasets = service.registry.All();
    std::erase_if(datasets, [&](const DatasetPtr& dataset) {
      const Content& content = *dataset->version->content;
      return is_automatic(dataset) &&
             (!service.node.replicas.IsInUse(content) ||
              !std::ranges::all_of(service.registry.FindByContent(content.id()), is_automatic));
    });
    const auto automatic = std::ranges::stable_partition(datasets, std::not_fn(is_automatic));
    std::ranges::stable_sort(automatic, std::greater(), [](const DatasetPtr& dataset) {
      return dataset->version->content->layout().size;
    });
    datasets.resize(datasets.size() - automatic.size() + std::min(automatic.size(), kMaxAutomatic));
    return datasets;
  }

  static void AddDatasets(const Add& add, const TenantService& service) {
    for (const DatasetPtr& dataset : ListedDatasets(service)) {
      for (const ReplicaReport& replica :
           service.node.replicas.Report(*dataset->version->content)) {
        if (replica.placement.device->is_host_cache()) continue;
        prometheus::Labels labels = {{"dataset", dataset->version->name},
                                     {"device", replica.placement.device->id().text}};
        if (dataset->options.automatic) {
          labels["automatic"] = "true";
          labels["model"] = Printable(ModelOf(dataset->sighting));
        }
        if (!service.tenant.is_operator()) labels["tenant"] = service.tenant.name;
        add("resident_dataset_bytes", "What a dataset's current version takes.", labels,
            replica.placement.BytesOn(replica.placement.device, replica.allocated));
        add("resident_dataset_leases", "Leases on that version.", labels, replica.lease_count);
        add("resident_dataset_exclusive_bytes", "The part of its bytes that only it uses.", labels,
            replica.placement.BytesOn(replica.placement.device,
                                      replica.allocated - replica.shared_bytes()));
        add("resident_dataset_shared_bytes", "The part of its bytes that other replicas use too.",
            labels, replica.shared_bytes());
        for (const Sharer& sharer : replica.sharers) {
          const DatasetPtr other =
              service.registry.FindOrNull(service.NameOf(sharer, replica.owner));
          if (!other || other->options.automatic) continue;
          labels["other"] = other->version->name;
          add("resident_dataset_shared_with_bytes", "What it shares with another dataset.", labels,
              sharer.bytes);
        }
      }
    }
  }

  const TenantManager& tenants_;
  const Configuration& configuration_;
};

}  // namespace

struct Metrics::Counters {
  Family<Counter>& NewCounter(const char* name, const char* help) const {
    return prometheus::BuildCounter().Name(name).Help(help).Register(*registry);
  }

  Family<Histogram>& NewHistogram(const char* name, const char* help) const {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(*registry);
  }

  Counter& Of(const ReplicaEvent& event) {
    if (event.kind == ReplicaEvent::Kind::kAdopted) return adoptions;
    const std::string name(Name(event.kind));
    return event.ends_a_load() ? loads.Add({{"result", name}}) : evictions.Add({{"cause", name}});
  }

  const std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  Family<Counter>& loads = NewCounter("resident_loads_total", "Loads that have ended.");
  Counter& loaded = NewCounter("resident_loaded_bytes_total", "What was loaded.").Add({});
  Histogram& load_times =
      NewHistogram("resident_load_duration_seconds", "The time of loads that succeeded.")
          .Add({}, kSeconds);
  Counter& adoptions =
      NewCounter("resident_adoptions_total", "Replicas that readers handed back.").Add({});
  Family<Counter>& evictions = NewCounter("resident_evictions_total", "Replicas that were freed.");
  Family<Histogram>& call_times =
      NewHistogram("resident_request_duration_seconds", "The time of calls, with their loads.");
  Family<Counter>& peer_bytes =
      NewCounter("resident_peer_bytes_total", "What went to and came from other nodes.");
  Family<prometheus::Gauge>& peers = prometheus::BuildGauge()
                                         .Name("resident_peers")
                                         .Help("Other nodes, as of the last health check.")
                                         .Register(*registry);
  Family<Counter>& errors = NewCounter("resident_request_errors_total", "Calls that failed.");
};

Metrics::Metrics() : counters_(std::make_unique<Counters>()) {
  // An alert sees a counter's first increase only if the zero before it was scraped.
  for (size_t kind = 0; kind < kReplicaEventNames.size(); ++kind) {
    counters_->Of({.kind = static_cast<ReplicaEvent::Kind>(kind)});
  }
  for (const Reason& reason : {kDriverFailed, kOutOfMemory, kStateFailed, kSystemFailed}) {
    counters_->errors.Add({{"reason", std::string(reason.name)}});
  }
  CountPeers(0, 0);
}

Metrics::~Metrics() = default;

void Metrics::CountReplica(const ReplicaEvent& event) {
  counters_->Of(event).Increment();
  if (event.kind != ReplicaEvent::Kind::kLoaded) return;
  counters_->loaded.Increment(event.size);
  counters_->load_times.Observe(event.age.count());
}

void Metrics::CountPeerBytes(bool sent, uint64_t bytes) {
  counters_->peer_bytes.Add({{"direction", sent ? "sent" : "received"}}).Increment(bytes);
}

void Metrics::CountPeers(size_t up, size_t down) {
  counters_->peers.Add({{"state", "up"}}).Set(up);
  counters_->peers.Add({{"state", "down"}}).Set(down);
}

void Metrics::CountCall(std::string_view method, Duration time, const Status& status) {
  counters_->call_times.Add({{"method", std::string(method)}}, kSeconds)
      .Observe(std::chrono::duration<double>(time).count());
  if (!status) counters_->errors.Add({{"reason", status.error().reason}}).Increment();
}

Result<Owned<int>> Metrics::Serve(const std::string& address, const TenantManager& tenants,
                                  const Configuration& configuration) {
  auto gauges = std::make_shared<Gauges>(tenants, configuration);
  std::unique_ptr<prometheus::Exposer> exposer;
  try {
    exposer = std::make_unique<prometheus::Exposer>(address);
  } catch (const std::exception&) {
    return Fail(kSystemFailed, "cannot serve metrics at ", Quote(address),
                ". Give --metrics-address one of this machine's addresses and a free port.");
  }
  exposer->RegisterCollectable(counters_->registry);
  exposer->RegisterCollectable(gauges);
  const int port = exposer->GetListeningPorts().front();
  return Owned<int>(port, [exposer = std::move(exposer), gauges](int) mutable { exposer.reset(); });
}

}  // namespace resident::server

#include "server/service/tenant_manager.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <ranges>

#include "server/service/prefetch.h"
#include "server/service/replica_events.h"

namespace resident::server {
namespace {

// An empty file in the state directory. It tells the next server that no reader will come back.
constexpr const char* kNoReadersFile = "vacated";

// The most that a replica of the tenant's could take of any device.
uint64_t LargestReplica(NodeState& node, const Tenant& tenant) {
  uint64_t largest = 0;
  for (const auto& device : node.devices.all()) {
    largest = std::max(largest, Evictor(node, tenant).LargestFootprint(*device));
  }
  return largest;
}

void RemoveUnusedNames(TenantService& service) {
  for (const DatasetPtr& dataset : service.registry.All()) {
    if (dataset->is_transient()) service.names.RemoveUnusedNames(dataset->version->content->id());
  }
}

}  // namespace

Result<std::unique_ptr<TenantManager>> TenantManager::Open(const Devices& devices,
                                                           const Options& options) {
  std::unique_ptr<TenantManager> manager(new TenantManager(devices, options));
  RETURN_IF_ERROR(manager->Add({}, options.service.allowlist));
  for (const auto& [tenant, allowlist] : options.tenants)
    RETURN_IF_ERROR(manager->Add(tenant, allowlist));
  ASSIGN_OR_RETURN(const std::string key, manager->operator_service().store->ReceiptKey());
  manager->signer_ = std::make_unique<ReceiptSigner>(key);

  Fd& directory = manager->state_directory_;
  directory = Fd(open(options.service.state_directory.c_str(), O_PATH | O_CLOEXEC));
  if (!directory) return SystemFailure("open");
  if (unlinkat(directory.get(), kNoReadersFile, 0) != 0) manager->ExpectReaders();
  for (const auto& service : manager->all()) RemoveUnusedNames(*service);
  return manager;
}

TenantManager::TenantManager(const Devices& devices, const Options& options)
    : service_options_(options.service),
      clock_(options.clock),
      listener_(options.listener),
      node_(devices, options.budgets, options.peers, options.coordinator, options.clock,
            options.idle_timeout, std::bind_front(&TenantManager::OnReplicaEvent, this)) {}

TenantManager::~TenantManager() {
  is_closing_ = true;
  node_.stopping.Cancel();
  for (const auto& service : all()) service->background.Join();
  std::map<std::string, Entry> entries;
  {
    const MutexLock lock(mutex_);
    entries.swap(entries_);
  }
  // The operator's goes last, since the others refer to it.
  while (!entries.empty()) entries.erase(std::prev(entries.end()));
}

std::vector<TenantManager::ServiceRef> TenantManager::all() const {
  const MutexLock lock(mutex_);
  return entries_ | std::views::values | std::views::transform(&Entry::shared) |
         std::ranges::to<std::vector>();
}

TenantManager::ServiceRef TenantManager::Find(const std::string& tenant) const {
  const MutexLock lock(mutex_);
  const auto entry = entries_.find(tenant);
  return entry == entries_.end() ? nullptr : entry->second.shared;
}

// On the host, processes that map one file would share it without Resident. A replica whose name is
// gone may be of such a file too, unless it was built.
uint64_t TenantManager::NetSavedOn(const Device& device,
                                   const std::vector<ReplicaReport>& replicas) const {
  return NetSavedBytes(replicas, device, [&](const ReplicaReport& replica) {
    if (!device.is_host() || !replica.key.empty()) return true;
    const ServiceRef owner = Find(replica.owner);
    return owner && std::ranges::any_of(owner->registry.FindByContent(replica.content_id),
                                        [](const DatasetPtr& dataset) {
                                          return dataset->has_no_source() ||
                                                 dataset->sighting.is_download();
                                        });
  });
}

void TenantManager::Start(Duration return_timeout) {
  node_.recovery.SetDeadline(clock_() + return_timeout);
  Expire();
  for (const auto& service : all()) ReloadPinned(*service);
  is_started_ = true;
}

void TenantManager::Expire() {
  node_.leases.Expire();
  node_.replicas.FreeIdle();
  for (const std::string& content_id : node_.recovery.EndIfDue()) {
    for (const auto& service : all()) service->names.RemoveUnusedNamesLater(content_id);
  }
  if (node_.recovery.expects_any()) node_.alarm.WakeBy(node_.recovery.deadline());
}

void TenantManager::RunTimers(const CancellationToken& token, Duration exit_timeout) {
  do {
    Expire();
    if (const std::optional<Time> emptied = node_.replicas.empty_since()) {
      if (clock_() >= *emptied + exit_timeout) return;
      node_.alarm.WakeBy(*emptied + exit_timeout);
    }
  } while (node_.alarm.Sleep(token));
}

void TenantManager::Stop() {
  node_.stopping.Cancel();
  if (node_.recovery.expects_any() || node_.replicas.lease_count() > 0) return;
  const Fd file(
      openat(state_directory_.get(), kNoReadersFile, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
}

Status TenantManager::Add(const Tenant& tenant, SourceAllowlist allowlist) {
  TenantService::Options own = service_options_;
  if (!tenant.is_operator() && allowlist.roots.Contain(own.state_directory)) {
    return Fail(kInvalidArgument, "a root of the tenant ", Quote(tenant.name),
                " contains the state directory, and with it all tenants' data. Narrow it.");
  }
  own.tenant = tenant;
  own.allowlist = std::move(allowlist);
  own.allowlist.max_unsized_download = LargestReplica(node_, tenant);
  if (!tenant.is_operator()) own.state_directory += "/tenants/" + tenant.name;

  std::error_code error;
  std::filesystem::create_directories(own.state_directory, error);
  if (error) {
    return Fail(kStateFailed, "cannot create the state directory ", Quote(own.state_directory),
                ": ", error.message(), ". Use another --state-dir.");
  }
  Entry entry;
  ASSIGN_OR_RETURN(entry.service, TenantService::Open(node_, operator_service_, own));
  if (tenant.is_operator()) operator_service_ = entry.service.get();
  const auto unreferenced = std::make_shared<std::promise<void>>();
  entry.unreferenced = unreferenced->get_future();
  entry.shared = {entry.service.get(),
                  [unreferenced](TenantService*) { unreferenced->set_value(); }};
  {
    const MutexLock lock(mutex_);
    entries_.emplace(tenant.name, std::move(entry));
  }
  if (is_started_) {
    const ServiceRef added = Find(tenant.name);
    RemoveUnusedNames(*added);
    ReloadPinned(*added);
  }
  if (node_.coordinator) node_.coordinator->NoteLocalChange();
  return {};
}

void TenantManager::Remove(const std::string& tenant) {
  Entry entry;
  {
    const MutexLock lock(mutex_);
    entry = std::move(entries_.extract(tenant).mapped());
  }
  entry.service->stopping.Cancel();
  entry.shared = nullptr;
  entry.unreferenced.wait();
  node_.leases.ReleaseAllOf(tenant);
  entry.service->background.Join();
  entry.service = nullptr;  // The replicas go with the names that retain them.
  if (node_.coordinator) node_.coordinator->NoteLocalChange();
}

// A content that has never been loaded cannot have readers.
void TenantManager::ExpectReaders() {
  std::set<std::string> loaded;
  for (const auto& service : all()) {
    for (const DatasetPtr& dataset : service->registry.All()) {
      const Content& content = *dataset->version->content;
      if (content.digest() || dataset->has_no_source()) loaded.insert(content.id());
    }
  }
  node_.recovery.Expect(std::move(loaded));
}

void TenantManager::OnReplicaEvent(const ReplicaEvent& event) const {
  if (is_closing_) return;
  listener_(event);
  if (node_.coordinator) node_.coordinator->NoteLocalChange();
  const ServiceRef owner = Find(event.owner);
  if (!owner) return;
  RecordReplicaEvent(*owner, event);
  if (event.frees_the_replica()) return owner->names.RemoveUnusedNamesLater(event.content_id);
  owner->cache_writer.Consider(event.content_id);
}

}  // namespace resident::server

#include "server/service/tenant_service.h"

namespace resident::server {

Result<std::unique_ptr<TenantService>> TenantService::Open(NodeState& node,
                                                           TenantService* operator_service,
                                                           const Options& options) {
  ASSIGN_OR_RETURN(auto store, MetadataStore::Open(options.state_directory));
  ASSIGN_OR_RETURN(const std::vector<Registration> stored, store->ReadAll());
  std::unique_ptr<TenantService> service(
      new TenantService(node, operator_service, options, std::move(store)));
  for (const Registration& registration : stored) {
    const ContentPtr& content = registration.version->content;
    service->contents.Restore(content);
    service->names.Restore(registration);
    if (registration.has_no_source() || registration.options.copied) continue;
    service->contents.Remember(registration.sighting, content);
  }
  service->blobs.RemoveUnnamed();
  if (options.disk_cache.limit() > 0 && !service->blobs.CheckDurable()) {
    return Fail(kInvalidArgument,
                "--disk-cache needs the flag --state-dir, with a directory that is on a disk.");
  }
  service->blobs.cache().Restore(
      [&](const std::string& id) { return !service->registry.FindByContent(id).empty(); });
  return service;
}

Result<DatasetPtr> TenantService::Find(const std::string& name) const {
  return (HasSharedVersion(name) ? operator_service->registry : registry).Find(name);
}

DatasetPtr TenantService::After(const std::string& name) const {
  DatasetPtr own = registry.After(name);
  DatasetPtr shared =
      operator_service ? operator_service->registry.SharedAfter(name, tenant.name) : nullptr;
  return !shared || (own && own->version->name <= shared->version->name) ? own : shared;
}

std::vector<NameWatchers::Subscription> TenantService::Watch(
    const std::string& name, const NameWatchers::Listener& listener) {
  std::vector<NameWatchers::Subscription> subscriptions;
  for (TenantService* service : {this, operator_service}) {
    if (service) subscriptions.push_back(service->names.watchers().Subscribe(name, listener));
  }
  return subscriptions;
}

std::vector<DatasetPtr> TenantService::SharedDatasets() const {
  std::vector<DatasetPtr> shared;
  if (!operator_service) return shared;
  std::string last;
  while (DatasetPtr next = operator_service->registry.SharedAfter(last, tenant.name)) {
    last = shared.emplace_back(std::move(next))->version->name;
  }
  return shared;
}

bool TenantService::IsShared(const std::string& name) const {
  return operator_service && operator_service->registry.IsSharedWith(name, tenant.name) &&
         !registry.FindOrNull(name);
}

TenantService& TenantService::OwnerOf(const std::string& name) {
  return HasSharedVersion(name) ? *operator_service : *this;
}

Status TenantService::CheckMayWrite() const {
  if (!tenant.read_only) return {};
  return Fail(kNotPermitted, "the tenant ", Quote(tenant.name),
              " may only read. Open a name that `resident ls` lists.");
}

Status TenantService::CheckMayEvict(const std::string& name) const {
  RETURN_IF_ERROR(CheckMayWrite());
  if (!IsShared(name)) return {};
  return Fail(kDatasetDeclared, Quote(name),
              " is shared by the server's configuration file, and only that can change it.");
}

Status TenantService::CheckMayChange(const std::string& name) const {
  RETURN_IF_ERROR(CheckMayEvict(name));
  const auto record =
      node.coordinator ? node.coordinator->FindName(tenant.name, name) : std::nullopt;
  if (!record || !record->is_declared) return {};
  const DatasetPtr here = registry.FindOrNull(name);
  if (here && !here->options.copied) return {};  // This node's own name is in the Dataset's way.
  return Fail(kDatasetDeclared, Quote(name),
              " is a Dataset in Kubernetes. Change it with kubectl.");
}

std::string TenantService::AudienceOf(const std::string& name, const Content& content,
                                      const Placement& placement) const {
  if (!placement.can_share()) return "";
  std::string audience = tenant.name + "/";
  if (!tenant.is_operator()) return audience;
  for (const std::string& each : registry.TenantsOf(name, content.id())) audience += each + "/";
  return Fingerprint(audience);
}

std::string TenantService::NameOf(const Sharer& sharer, const std::string& owner) const {
  const bool is_own = owner == tenant.name;
  const Registry& owners = is_own ? registry : operator_service->registry;
  for (const DatasetPtr& dataset : owners.FindByContent(sharer.content_id)) {
    if (is_own || IsShared(dataset->version->name)) return dataset->version->name;
  }
  return is_own || IsShared(sharer.name) ? sharer.name : "";
}

Result<ContentPtr> TenantService::NewContent(std::string id, Layout layout) {
  names.MakeSpaceForMetadata(ContentIndex::MetadataSize(layout));
  return contents.Create(std::move(id), std::move(layout));
}

// Until the declaration takes effect, the operator's name may hold something that is not shared.
bool TenantService::HasSharedVersion(const std::string& name) const {
  if (!IsShared(name)) return false;
  const Result<DatasetPtr> shared = operator_service->registry.Find(name);
  return shared && (*shared)->options.declared;
}

}  // namespace resident::server

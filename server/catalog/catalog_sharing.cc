// The part of Catalog that says what a tenant sees of the operator's names, and what it may change.
#include "server/catalog/catalog.h"

namespace resident::server {

Result<std::shared_ptr<const Dataset>> Catalog::Find(const std::string& name) const {
  return (Borrows(name) ? commons_->registry_ : registry_).Find(name);
}

std::shared_ptr<const Dataset> Catalog::After(const std::string& name) const {
  std::shared_ptr<const Dataset> own = registry_.After(name);
  std::shared_ptr<const Dataset> shared =
      commons_ ? commons_->registry_.SharedAfter(name, tenant_.name) : nullptr;
  return !shared || (own && own->version->name <= shared->version->name) ? own : shared;
}

std::vector<Registry::Subscription> Catalog::Subscribe(const std::string& name,
                                                       const std::function<void()>& on_change) {
  std::vector<Registry::Subscription> subscriptions;
  subscriptions.push_back(registry_.Subscribe(name, on_change));
  if (commons_) subscriptions.push_back(commons_->registry_.Subscribe(name, on_change));
  return subscriptions;
}

std::vector<std::shared_ptr<const Dataset>> Catalog::Shared() const {
  std::vector<std::shared_ptr<const Dataset>> shared;
  for (std::string last; commons_;) {
    auto next = commons_->registry_.SharedAfter(last, tenant_.name);
    if (!next) break;
    last = shared.emplace_back(std::move(next))->version->name;
  }
  return shared;
}

// A name that the tenant had first stays its own.
bool Catalog::IsShared(const std::string& name) const {
  return commons_ && commons_->registry_.IsSharedWith(name, tenant_.name) && !registry_.Find(name);
}

bool Catalog::Borrows(const std::string& name) const {
  if (!IsShared(name)) return false;
  const auto shared = commons_->registry_.Find(name);
  return shared && (*shared)->options.declared;
}

Status Catalog::CheckMayWrite() const {
  if (!tenant_.read_only) return {};
  return Fail(kNotPermitted, "the tenant ", Quote(tenant_.name),
              " may only read. Open a name that `resident ls` lists.");
}

Status Catalog::CheckMayChange(const std::string& name) const {
  RETURN_IF_ERROR(CheckMayWrite());
  if (!IsShared(name)) return {};
  return Fail(kDatasetDeclared, Quote(name),
              " is shared by the server's configuration file, and only that can change it.");
}

// The load is the operator's: the tenant's priority does not count there, and it is not told who
// holds what.
Result<Grant> Catalog::Borrow(const AcquireCommand& command, Demand& demand) {
  ASSIGN_OR_RETURN(const auto dataset, Find(command.name));
  if (command.kind == HandleKind::kCudaIpc && dataset->options.handle_kind != command.kind) {
    return Fail(kNotPermitted, Quote(command.name),
                " is shared, and cuda-ipc handles are writable. Leave the kind out.");
  }
  if (command.paged && !dataset->options.cache_bytes) {
    return Fail(kNotPermitted, Quote(command.name),
                " is shared, and not as a paged dataset. Ask the server's operator for a cache.");
  }
  Demand plain({.prefetch = command.hints.prefetch}, demand.patience);
  plain.urgency.deadline = demand.urgency.deadline;
  Result<Grant> grant = commons_->Lend(command, plain);
  if (!grant && grant.error().Is(kOutOfMemory)) {
    return Reword(grant.error(), "there is no room to load the shared dataset ",
                  Quote(command.name), ". Give a deadline to wait, or ask the server's operator.");
  }
  if (!grant) return grant;
  const Status reserved = admission_.Reserve(*grant->placement.device, demand);
  if (reserved) return grant;
  replicas_.Release(grant->id);
  return Failure(reserved.error());
}

}  // namespace resident::server

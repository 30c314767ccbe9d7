#include "server/rpc/tenant_endpoints.h"

#include <ranges>
#include <set>

#include "server/telemetry/log.h"

namespace resident::server {

Status TenantEndpoints::Update(const std::vector<TenantDeclaration>& wanted) {
  for (const TenantDeclaration& declared : wanted) RETURN_IF_ERROR(Check(declared));

  auto unwanted = served_ | std::views::keys | std::ranges::to<std::set>();
  std::vector<std::string> added;
  for (const TenantDeclaration& declared : wanted) {
    const std::string& name = declared.tenant.name;
    if (unwanted.erase(name) > 0) continue;
    added.push_back(name);
    if (const Status outcome = Add(declared); !outcome) {
      for (const std::string& each : added) Remove(each);
      return Reword(outcome.error(), "tenant ", name, ": ", outcome.error().message);
    }
  }
  for (const std::string& name : unwanted) {
    Remove(name);
    Log(Level::kInfo, "tenant_removed", "the tenant is removed", {}, name);
  }
  return {};
}

Status TenantEndpoints::Check(const TenantDeclaration& wanted) const {
  const std::string& name = wanted.tenant.name;
  if (wanted.socket == operator_socket_) {
    return Fail(kInvalidArgument, "tenant ", name, ": ", Quote(wanted.socket),
                " is the server's own socket. Give the tenant another.");
  }
  for (const auto& [other, served] : served_) {
    TenantDeclaration current = served.declared;
    current.namespaces = wanted.namespaces;  // Only the controller uses them.
    if (other == name && current != wanted) return NeedsRestart(Cat("the tenant ", Quote(name)));
    if (other != name && current.socket == wanted.socket) {
      return Fail(kInvalidArgument, "tenant ", name, ": ", Quote(other), " still has the socket ",
                  Quote(wanted.socket), ". Remove that tenant first.");
    }
  }
  return {};
}

// The tenants that the server has started with are open already, and need only their sockets.
Status TenantEndpoints::Add(const TenantDeclaration& declared) {
  const std::string& name = declared.tenant.name;
  if (!tenants_.Find(name))
    RETURN_IF_ERROR(tenants_.Add(declared.tenant, allowlist_for_(declared)));
  Served& served = served_[name];
  served.declared = declared;
  return served.endpoint.ListenForTenant(context_for_(*tenants_.Find(name)), declared);
}

// Closing an endpoint waits for its calls, so their loads are cancelled first.
void TenantEndpoints::Remove(const std::string& name) {
  if (!served_.contains(name)) return;
  tenants_.Find(name)->stopping.Cancel();
  served_.erase(name);
  tenants_.Remove(name);
}

}  // namespace resident::server

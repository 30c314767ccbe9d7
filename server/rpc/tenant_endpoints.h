#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "server/rpc/endpoint.h"

namespace resident::server {

// Serves each declared tenant on its own sockets, and adds and removes tenants as the declarations
// change. Not thread-safe.
class TenantEndpoints {
 public:
  using AllowlistFactory = std::function<SourceAllowlist(const TenantDeclaration&)>;
  using ContextFactory = std::function<ServiceContext(TenantService&)>;

  // `tenants` must outlive it.
  TenantEndpoints(TenantManager& tenants, std::string operator_socket,
                  AllowlistFactory allowlist_for, ContextFactory context_for)
      : tenants_(tenants),
        operator_socket_(std::move(operator_socket)),
        allowlist_for_(std::move(allowlist_for)),
        context_for_(std::move(context_for)) {}

  // Refuses a change to a tenant that stays. If it fails, the tenants are as they were.
  Status Update(const std::vector<TenantDeclaration>& wanted);

 private:
  struct Served {
    TenantDeclaration declared;
    Endpoint endpoint;
  };

  Status Check(const TenantDeclaration& wanted) const;
  Status Add(const TenantDeclaration& declared);
  void Remove(const std::string& name);

  TenantManager& tenants_;
  const std::string operator_socket_;
  const AllowlistFactory allowlist_for_;
  const ContextFactory context_for_;
  std::map<std::string, Served> served_;
};

}  // namespace resident::server

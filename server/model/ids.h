// The ids that clients hold.
#pragma once

#include <compare>
#include <string>

namespace resident::server {

// An id is valid for one tenant. The same text from another tenant is another id and finds nothing.
template <typename Tag>
struct TenantScopedId {
  auto operator<=>(const TenantScopedId&) const = default;

  std::string text;
  std::string tenant;
};

using LeaseId = TenantScopedId<struct LeaseTag>;
using LifelineId = TenantScopedId<struct LifelineTag>;
using RequestId = TenantScopedId<struct RequestTag>;
using Ticket = TenantScopedId<struct TicketTag>;

}  // namespace resident::server

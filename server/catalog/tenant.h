#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>

namespace resident::server {

// Whom a call is from, and what they may have. docs/security.md gives the rules.
struct Tenant {
  // The one at the server's own socket, and on a private server the only one.
  bool is_operator() const { return name.empty(); }

  bool operator==(const Tenant&) const = default;

  std::string name;
  std::optional<uint64_t> quota;  // Of each device.
  bool read_only = false;
  uint32_t max_connections = 4096;
  uint32_t max_leases = 65'536;
  uint32_t max_replicas = 16'384;
};

// Text that means something to one tenant alone. From another it is another id, and finds nothing.
template <typename Tag>
struct TenantsId {
  std::string text;
  std::string tenant;

  auto operator<=>(const TenantsId&) const = default;
};

}  // namespace resident::server

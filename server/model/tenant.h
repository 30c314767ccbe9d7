#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace resident::server {

// Whom a call is from, and the limits on what they may hold. docs/security.md gives the rules.
struct Tenant {
  // The operator calls at the server's own socket. On a private server there is no other tenant.
  bool is_operator() const { return name.empty(); }
  bool operator==(const Tenant&) const = default;

  std::string name;
  std::optional<uint64_t> quota;  // The bytes that it may take of each device.
  bool read_only = false;
  uint32_t max_connections = 4096;
  uint32_t max_leases = 65'536;
  uint32_t max_replicas = 16'384;
  uint64_t max_metadata = 1 << 30;      // The bytes of names and layouts that the server keeps.
  std::optional<uint64_t> state_quota;  // The bytes of durable data. BlobStore has the default.
};

}  // namespace resident::server

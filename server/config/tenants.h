// The "tenants" section of the configuration file. docs/security.md gives the format.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/config/yaml.h"
#include "server/model/tenant.h"

namespace resident::server {

// Who may connect to a socket. An empty owner or group is the server's.
struct Permissions {
  std::string owner;  // The owner and the group are each a name or a number.
  std::string group;
  unsigned mode = 0600;

  bool operator==(const Permissions&) const = default;
};

struct TcpAddress {
  bool has_tls() const { return !certificate.empty(); }

  bool operator==(const TcpAddress&) const = default;

  std::string address;
  std::string certificate;  // The certificate, key and client_ca are paths of PEM files.
  std::string key;
  std::string client_ca;
};

struct TenantDeclaration {
  Tenant tenant;
  std::string socket;
  Permissions permissions;
  std::vector<std::string> roots;
  std::vector<std::string> urls;
  std::optional<TcpAddress> tcp;
  std::vector<std::string> namespaces;  // Their Dataset objects are this tenant's.

  bool operator==(const TenantDeclaration&) const = default;
};

// Returns the tenants sorted by name.
Result<std::vector<TenantDeclaration>> ParseTenants(const YamlNode& section);

// Returns the tenant's line for --check, with the defaults filled in. The line has state_quota and
// max_metadata only where they differ from their defaults.
std::string Describe(const TenantDeclaration& declared);

// Parses a file mode in octal, as chmod takes it.
Result<unsigned> ParseMode(const std::string& text);

// Returns the host of a "HOST:PORT", and fails for any other form of address.
Result<std::string> HostOf(const std::string& address);

}  // namespace resident::server

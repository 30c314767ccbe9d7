// The configuration file's tenants. docs/security.md gives the format.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/config/yaml.h"
#include "server/model/tenant.h"

namespace resident::server {

// Who may connect to a socket. An empty owner or group is the server's.
struct Permissions {
  std::string owner;  // A name or a number, like the group.
  std::string group;
  unsigned mode = 0600;

  bool operator==(const Permissions&) const = default;
};

struct TcpAddress {
  bool has_tls() const { return !certificate.empty(); }

  bool operator==(const TcpAddress&) const = default;

  std::string address;
  std::string certificate;  // These three are paths of PEM files.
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

  bool operator==(const TenantDeclaration&) const = default;
};

// In the order of their names. Relative paths start from `directory`.
Result<std::vector<TenantDeclaration>> ParseTenants(const YamlNode& section,
                                                    const std::string& directory);

// One line, with what the file leaves out filled in.
std::string Describe(const TenantDeclaration& declared);

// As chmod takes it, in octal.
Result<unsigned> ParseMode(const std::string& text);

// The host of a "HOST:PORT".
Result<std::string> HostOf(const std::string& address);

}  // namespace resident::server

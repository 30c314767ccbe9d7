#include "server/config/tenants.h"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "common/quantity.h"
#include "common/socket_path.h"
#include "server/sources/prefixes.h"

namespace resident::server {
namespace {

constexpr size_t kMaxTenants = 64;

// A tenant's name is also the name of its state directory.
bool IsValidTenantName(const std::string& name) {
  const auto allowed = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; };
  return !name.empty() && name.size() <= 63 && std::ranges::all_of(name, allowed);
}

// No host name is resolved, not even "localhost.", because its address could change.
bool IsLoopback(const std::string& host) {
  in_addr address{};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &address) == 1 && host.starts_with("127."));
}

Result<uint32_t> ParseLimit(const YamlNode& value, const std::string& what) {
  constexpr uint32_t kMaxLimit = 1 << 24;
  ASSIGN_OR_RETURN(const uint32_t limit, value.AsNumber<uint32_t>(what, "1000"));
  if (limit >= 1 && limit <= kMaxLimit) return limit;
  return value.Invalid(what, " must be from 1 to ", kMaxLimit, ".");
}

Result<TcpAddress> ParseTcp(const YamlNode& body) {
  TcpAddress tcp;
  ASSIGN_OR_RETURN(const auto entries,
                   body.is_mapping() ? body.AsMapping("tcp") : YamlNode::Entries());
  if (!body.is_mapping()) {
    ASSIGN_OR_RETURN(tcp.address, body.AsText("tcp"));
  }
  for (const auto& [key, value] : entries) {
    const std::string name = key.key();
    if (name == "address") {
      ASSIGN_OR_RETURN(tcp.address, value.AsText(name));
    } else if (name == "certificate") {
      ASSIGN_OR_RETURN(tcp.certificate, value.AsPath(name));
    } else if (name == "key") {
      ASSIGN_OR_RETURN(tcp.key, value.AsPath(name));
    } else if (name == "client_ca") {
      ASSIGN_OR_RETURN(tcp.client_ca, value.AsPath(name));
    } else {
      return key.Invalid("unknown key ", Quote(name),
                         ". tcp has address, certificate, key and client_ca.");
    }
  }
  ASSIGN_OR_RETURN(const std::string host, body.WithPosition(HostOf(tcp.address)));
  const int files = !tcp.certificate.empty() + !tcp.key.empty() + !tcp.client_ca.empty();
  if (files == 3 || (files == 0 && IsLoopback(host))) return tcp;
  return body.Invalid(files ? "mutual TLS" : "TCP beyond loopback needs mutual TLS, which",
                      " needs all of certificate, key and client_ca.");
}

Result<std::string> ParseNamespace(const YamlNode& item) {
  ASSIGN_OR_RETURN(std::string name, item.AsText("a namespace"));
  if (IsValidTenantName(name) && !name.contains('_') && absl::AsciiStrToLower(name) == name)
    return name;
  return item.Invalid(Quote(name),
                      R"( cannot be a namespace. Use lower-case letters, digits and "-".)");
}

Status ParseTenantKey(TenantDeclaration& declared, const YamlNode& key, const YamlNode& value) {
  const std::string name = key.key();
  const auto root = [&](const YamlNode& item) { return item.AsPath("a root"); };
  const auto url = [](const YamlNode& item) {
    return item.AsText("a URL").and_then(
        [&](const std::string& text) { return item.WithPosition(Prefixes::Normalize(text)); });
  };
  Tenant& tenant = declared.tenant;
  if (name == "socket") {
    ASSIGN_OR_RETURN(const std::string path, value.AsPath(name));
    declared.socket = std::filesystem::path(path).lexically_normal();
    if (path.ends_with('/')) return value.Invalid("that is a directory. Name a socket in it.");
    RETURN_IF_ERROR(value.WithPosition(SocketPath::Resolve(declared.socket)));
  } else if (name == "owner") {
    ASSIGN_OR_RETURN(declared.permissions.owner, value.AsText(name));
  } else if (name == "group") {
    ASSIGN_OR_RETURN(declared.permissions.group, value.AsText(name));
  } else if (name == "mode") {
    ASSIGN_OR_RETURN(const std::string text, value.AsText(name));
    ASSIGN_OR_RETURN(declared.permissions.mode, value.WithPosition(ParseMode(text)));
  } else if (name == "quota") {
    ASSIGN_OR_RETURN(tenant.quota, value.AsSize(name));
  } else if (name == "state_quota") {
    ASSIGN_OR_RETURN(tenant.state_quota, value.AsSize(name));
  } else if (name == "max_metadata") {
    ASSIGN_OR_RETURN(tenant.max_metadata, value.AsSize(name));
  } else if (name == "roots") {
    ASSIGN_OR_RETURN(declared.roots, value.ParseEach(root));
  } else if (name == "urls") {
    ASSIGN_OR_RETURN(declared.urls, value.ParseEach(url));
  } else if (name == "read_only") {
    ASSIGN_OR_RETURN(tenant.read_only, value.AsBool(name));
  } else if (name == "max_connections") {
    ASSIGN_OR_RETURN(tenant.max_connections, ParseLimit(value, name));
  } else if (name == "max_leases") {
    ASSIGN_OR_RETURN(tenant.max_leases, ParseLimit(value, name));
  } else if (name == "max_replicas") {
    ASSIGN_OR_RETURN(tenant.max_replicas, ParseLimit(value, name));
  } else if (name == "namespaces") {
    ASSIGN_OR_RETURN(declared.namespaces, value.ParseEach(ParseNamespace));
  } else if (name == "tcp") {
    ASSIGN_OR_RETURN(declared.tcp, ParseTcp(value));
  } else {
    return key.Invalid(
        "unknown key ", Quote(name),
        ". A tenant has socket, owner, group, mode, quota, state_quota, roots, urls, "
        "read_only, max_connections, max_leases, max_replicas, max_metadata, tcp and namespaces.");
  }
  return {};
}

Result<TenantDeclaration> ParseTenant(const YamlNode& name, const YamlNode& body) {
  if (!IsValidTenantName(name.key())) {
    return name.Invalid(Quote(name.key()),
                        R"( cannot be a tenant's name. Use 1 to 63 letters, digits, "_" and "-".)");
  }
  TenantDeclaration declared{.tenant = {.name = name.key()}};
  ASSIGN_OR_RETURN(const YamlNode::Entries entries, body.AsMapping("a tenant"));
  for (const auto& [key, value] : entries) {
    RETURN_IF_ERROR(ParseTenantKey(declared, key, value));
  }
  if (declared.socket.empty()) return name.Invalid(Quote(name.key()), " has no socket.");
  const bool has_mode =
      std::ranges::any_of(entries, [](const auto& entry) { return entry.first.key() == "mode"; });
  if (!has_mode && !declared.permissions.group.empty()) declared.permissions.mode = 0660;
  return declared;
}

std::string QuoteAll(const std::vector<std::string>& texts) {
  const auto quote = [](std::string* joined, const std::string& text) { *joined += Quote(text); };
  return Cat("[", absl::StrJoin(texts, ", ", quote), "]");
}

}  // namespace

Result<std::vector<TenantDeclaration>> ParseTenants(const YamlNode& section) {
  ASSIGN_OR_RETURN(const YamlNode::Entries entries, section.AsMapping("tenants"));
  std::vector<TenantDeclaration> all;
  std::set<std::string> namespaces;
  for (const auto& [name, body] : entries) {
    if (all.size() == kMaxTenants) {
      return name.Invalid("a file can declare at most ", kMaxTenants, " tenants.");
    }
    ASSIGN_OR_RETURN(TenantDeclaration declared, ParseTenant(name, body));
    const auto other = std::ranges::find(all, declared.socket, &TenantDeclaration::socket);
    if (other != all.end()) {
      return name.Invalid(Quote(name.key()), " has the socket of ", Quote(other->tenant.name),
                          ". Give each tenant its own.");
    }
    for (const std::string& each : declared.namespaces) {
      if (namespaces.insert(each).second) continue;
      return name.Invalid("the namespace ", Quote(each),
                          " is listed twice. It can belong to one tenant.");
    }
    all.push_back(std::move(declared));
  }
  std::ranges::sort(all, {}, [](const auto& declared) { return declared.tenant.name; });
  return all;
}

std::string Describe(const TenantDeclaration& declared) {
  const auto& [tenant, socket, permissions, roots, urls, tcp, namespaces] = declared;
  const auto& [owner, group, mode] = permissions;
  return Cat(
      "tenant ", tenant.name, ": ", Quote(socket), owner.empty() ? "" : ", owner " + Quote(owner),
      group.empty() ? "" : ", group " + Quote(group), ", mode ", mode >> 6, (mode >> 3) & 7,
      mode & 7, ", quota ", tenant.quota ? ExactSize(*tenant.quota) : "none", ", roots ",
      QuoteAll(roots), ", urls ", QuoteAll(urls), tenant.read_only ? ", read only" : "",
      ", at most ", Count(tenant.max_connections, "connection"), ", ",
      Count(tenant.max_leases, "lease"), " and ", Count(tenant.max_replicas, "replica"),
      tenant.state_quota ? ", state quota " + ExactSize(*tenant.state_quota) : "",
      tenant.max_metadata != Tenant().max_metadata
          ? ", metadata up to " + ExactSize(tenant.max_metadata)
          : "",
      tcp ? Cat(", tcp ", Printable(tcp->address), tcp->has_tls() ? " with mutual TLS" : "") : "",
      namespaces.empty() ? "" : ", namespaces " + QuoteAll(namespaces), "\n");
}

Result<unsigned> ParseMode(const std::string& text) {
  unsigned mode = 0;
  const char* end = text.data() + text.size();
  const char* start = text.data() + (text.starts_with("0o") ? 2 : 0);
  if (std::from_chars(start, end, mode, 8).ptr == end && mode <= 0777 && mode >= 0600) return mode;
  return Fail(kInvalidArgument, Quote(text), " is not a file mode. Try 600, 660 or 666.");
}

// The check is strict, because libraries read a bare port as all addresses and a suffix as an
// option.
Result<std::string> HostOf(const std::string& address) {
  const size_t colon = address.rfind(':');
  std::string host = address.substr(0, colon);
  const char* end = address.data() + address.size();
  uint16_t port = 0;
  const auto [stop, error] = std::from_chars(address.data() + colon + 1, end, port);
  const bool is_plain = host.starts_with('[') ? host.ends_with(']') : !host.contains(':');
  if (colon != std::string::npos && colon > 0 && is_plain && stop == end && error == std::errc()) {
    return host;
  }
  return Fail(kInvalidArgument, Quote(address),
              " is not a HOST:PORT address. Try 127.0.0.1:9745 or 0.0.0.0:9745.");
}

}  // namespace resident::server

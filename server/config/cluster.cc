#include "server/config/cluster.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "server/config/tenants.h"

namespace resident::server {
namespace {

constexpr size_t kMaxPeers = 1000;

// Returns the value as a HOST:PORT, with `default_port` if the value has no port.
Result<std::string> ParseAddress(const YamlNode& value, const std::string& what,
                                 const std::string& default_port) {
  ASSIGN_OR_RETURN(const std::string text, value.AsText(what));
  const bool has_port = text.contains(':') && !text.ends_with(']');
  std::string address = has_port ? text : Cat(text, ":", default_port);
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view(".-_:[]").contains(c);
  };
  if (HostOf(address) && std::ranges::all_of(address, allowed) &&
      !std::ranges::all_of(text, absl::ascii_isdigit)) {
    return address;
  }
  return value.Invalid(Quote(text),
                       " is not a HOST or HOST:PORT. Try node-1, 10.0.0.1:9746 or [::1].");
}

}  // namespace

std::string PortOf(const std::string& address) { return address.substr(address.rfind(':') + 1); }

std::string JoinHostAndPort(const std::string& host, const std::string& port) {
  return host.contains(':') ? Cat("[", host, "]:", port) : Cat(host, ":", port);
}

Result<ClusterDeclaration> ParseCluster(const YamlNode& section) {
  ClusterDeclaration cluster;
  std::optional<YamlNode> peers;
  ASSIGN_OR_RETURN(const YamlNode::Entries entries, section.AsMapping("cluster"));
  for (const auto& [key, value] : entries) {
    const std::string name = key.key();
    if (name == "address") {
      ASSIGN_OR_RETURN(cluster.address, ParseAddress(value, name, PortOf(cluster.address)));
    } else if (name == "peers") {
      peers = value;
    } else if (name == "name") {
      ASSIGN_OR_RETURN(cluster.name, value.AsText(name));
    } else if (name == "kubernetes") {
      ASSIGN_OR_RETURN(cluster.kubernetes, value.AsBool(name));
    } else if (name == "service_account") {
      ASSIGN_OR_RETURN(cluster.service_account, value.AsPath(name));
    } else if (name == "ca") {
      ASSIGN_OR_RETURN(cluster.ca, value.AsPath(name));
    } else if (name == "certificate") {
      ASSIGN_OR_RETURN(cluster.certificate, value.AsPath(name));
    } else if (name == "key") {
      ASSIGN_OR_RETURN(cluster.key, value.AsPath(name));
    } else {
      return key.Invalid("unknown key ", Quote(name),
                         ". A cluster has address, peers, certificate, key, ca, name, kubernetes "
                         "and service_account.");
    }
  }
  if ((!peers && !cluster.kubernetes) || cluster.certificate.empty() || cluster.key.empty() ||
      cluster.ca.empty()) {
    return section.Invalid(
        "a cluster needs all of peers, certificate, key and ca. With `kubernetes: true` it needs "
        "no peers.");
  }
  if (!peers) return cluster;
  const auto peer = [&](const YamlNode& item) {
    return ParseAddress(item, "a peer", PortOf(cluster.address));
  };
  ASSIGN_OR_RETURN(cluster.peers, peers->ParseEach(peer));
  if (cluster.peers.size() <= kMaxPeers) return cluster;
  return peers->Invalid("a file can list at most ", kMaxPeers, " peers.");
}

std::string Describe(const ClusterDeclaration& cluster) {
  return Cat("cluster: listening at ", cluster.address, " as ", Quote(cluster.name), ", peers [",
             absl::StrJoin(cluster.peers, ", "), "], certificate ", Quote(cluster.certificate),
             ", key ", Quote(cluster.key), ", ca ", Quote(cluster.ca),
             cluster.kubernetes ? ", coordinated by Kubernetes" : "", "\n");
}

}  // namespace resident::server

#include "server/config/cluster.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "server/config/tenants.h"
#include "server/config/values.h"

namespace resident::server {
namespace {

constexpr size_t kMaxPeers = 1000;

// With `usual_port` if it has none.
Result<std::string> ParseAddress(const YamlNode& value, const std::string& what,
                                 const std::string& usual_port) {
  ASSIGN_OR_RETURN(const std::string typed, value.AsText(what));
  const bool has_port = typed.contains(':') && !typed.ends_with(']');
  std::string address = has_port ? typed : Cat(typed, ":", usual_port);
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view(".-_:[]").contains(c);
  };
  if (HostOf(address) && std::ranges::all_of(address, allowed) &&
      !std::ranges::all_of(typed, absl::ascii_isdigit)) {
    return address;
  }
  return value.Refuse(Quote(typed),
                      " is no HOST or HOST:PORT. Try node-1, 10.0.0.1:9746 or [::1].");
}

std::string PortOf(const std::string& address) { return address.substr(address.rfind(':') + 1); }

}  // namespace

Result<ClusterDeclaration> ParseCluster(const YamlNode& section, const std::string& directory) {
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
    } else if (name == "ca") {
      ASSIGN_OR_RETURN(cluster.ca, ParsePath(value, name, directory));
    } else if (name == "certificate") {
      ASSIGN_OR_RETURN(cluster.certificate, ParsePath(value, name, directory));
    } else if (name == "key") {
      ASSIGN_OR_RETURN(cluster.key, ParsePath(value, name, directory));
    } else {
      return key.Refuse("unknown key ", Quote(name),
                        ". A cluster has address, peers, certificate, key, ca and name.");
    }
  }
  if (!peers || cluster.certificate.empty() || cluster.key.empty() || cluster.ca.empty()) {
    return section.Refuse("a cluster needs all of peers, certificate, key and ca.");
  }
  const auto peer = [&](const YamlNode& item) {
    return ParseAddress(item, "a peer", PortOf(cluster.address));
  };
  ASSIGN_OR_RETURN(cluster.peers, ParseEach(*peers, peer));
  if (cluster.peers.size() <= kMaxPeers) return cluster;
  return peers->Refuse("a file can list at most ", kMaxPeers, " peers.");
}

std::string Describe(const ClusterDeclaration& cluster) {
  return Cat("cluster: listening at ", cluster.address, " as ", Quote(cluster.name), ", peers [",
             absl::StrJoin(cluster.peers, ", "), "], certificate ", Quote(cluster.certificate),
             ", key ", Quote(cluster.key), ", ca ", Quote(cluster.ca), "\n");
}

}  // namespace resident::server

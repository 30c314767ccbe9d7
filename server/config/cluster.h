// The "cluster" section of the configuration file. docs/cluster.md gives the format.
#pragma once

#include <string>
#include <vector>

#include "server/config/yaml.h"

namespace resident::server {

struct ClusterDeclaration {
  std::string address = "0.0.0.0:9746";
  std::vector<std::string> peers;  // Each is a HOST:PORT. A host may have many addresses.
  std::string certificate;         // The certificate, key and ca are paths of PEM files.
  std::string key;
  std::string ca;
  std::string name = "resident-peer";  // The DNS name that a node's certificate must have.
  bool kubernetes = false;
  std::string service_account = "/var/run/secrets/kubernetes.io/serviceaccount";

  bool operator==(const ClusterDeclaration&) const = default;
};

Result<ClusterDeclaration> ParseCluster(const YamlNode& section);

std::string PortOf(const std::string& address);

// An IPv6 address gets its brackets.
std::string JoinHostAndPort(const std::string& host, const std::string& port);

// Returns the cluster's line for --check, with the defaults filled in.
std::string Describe(const ClusterDeclaration& cluster);

}  // namespace resident::server

// The configuration file's cluster. docs/cluster.md gives the format.
#pragma once

#include <string>
#include <vector>

#include "server/config/yaml.h"

namespace resident::server {

struct ClusterDeclaration {
  std::string address = "0.0.0.0:9746";
  std::vector<std::string> peers;  // Each is a HOST:PORT, and a name may stand for many.
  std::string certificate;         // These three are paths of PEM files.
  std::string key;
  std::string ca;
  std::string name = "resident-peer";  // The DNS name that a node's certificate must have.

  bool operator==(const ClusterDeclaration&) const = default;
};

// Relative paths start from `directory`.
Result<ClusterDeclaration> ParseCluster(const YamlNode& section, const std::string& directory);

// One line, with what the file leaves out filled in.
std::string Describe(const ClusterDeclaration& cluster);

}  // namespace resident::server

// The configuration file's contents. docs/configuration.md gives the format.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "common/handle_kind.h"
#include "server/config/cluster.h"
#include "server/config/tenants.h"
#include "server/model/source.h"

namespace resident::server {

// A dataset that the configuration file declares.
struct Declaration {
  Source source;
  std::string device;  // As in RegisterRequest, or "cuda:N" for the server's Nth GPU.
  HandleKind handle_kind = HandleKind::kUnspecified;
  bool lazy = false;
  bool pinned = false;
  int32_t priority = 0;
  uint64_t cache_bytes = 0;

  bool operator==(const Declaration&) const = default;
};

struct Config {
  std::map<std::string, Declaration> datasets;
  std::map<std::string, std::set<std::string>> shared_with;  // The tenants that see each dataset.
  std::vector<TenantDeclaration> tenants;
  std::optional<ClusterDeclaration> cluster;
};

Result<std::string> ReadConfig(const std::string& path);

// `path` is the file's absolute path. No source, host or user is looked up, so any machine can
// check a file.
Result<Config> ParseConfig(const std::string& path, std::string_view text);

// Returns a line for each dataset, each tenant and the cluster, with the defaults filled in.
std::string Describe(const Config& config);

}  // namespace resident::server

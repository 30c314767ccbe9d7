// One try at making a Dataset resident on this node.
#pragma once

#include <optional>

#include "server/kubernetes/cluster_view.h"
#include "server/service/tenant_service.h"

namespace resident::server::kubernetes {

// A version that stays resident for as long as this lives.
struct HeldVersion {
  ContentPtr content;
  std::vector<Placement> placements;
  RetentionRef retention;
};

// Fetches the record's version from other nodes. If the record needs a new version, or no node has
// the current one, it instead reads the source and records the result. Returns nothing if another
// node is doing that, or has just done it.
Result<std::optional<HeldVersion>> LoadDataset(ClusterView& cluster, TenantService& service,
                                               const Record& record,
                                               const CancellationToken& token);

}  // namespace resident::server::kubernetes

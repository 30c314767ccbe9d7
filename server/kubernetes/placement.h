// The controller's decisions about one record, as pure functions.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/kubernetes/dataset_object.h"

namespace resident::server::kubernetes {

// A node whose server is running.
struct RunningServer {
  std::string name;
  std::string address;
  std::shared_ptr<const Node> node;
};

// Sets which nodes are selected and admitted, and returns the Dataset's status.
DatasetStatus PlaceDataset(Record& record, std::optional<size_t> replicas,
                           const std::vector<RunningServer>& servers);

// Lists some of the servers that have the data, and changes the list as little as it can. A node
// adds itself before its label shows, so the others go only if `may_remove`.
void UpdateHolders(Record& record, const std::vector<RunningServer>& servers, bool may_remove);

}  // namespace resident::server::kubernetes

// A Dataset object, which a user writes, and its status. docs/datasets.md gives the fields.
#pragma once

#include <optional>
#include <string>

#include "server/kubernetes/record.h"

namespace resident::server::kubernetes {

struct DatasetObject {
  static Watcher::Collection Collection();
  static DatasetObject Parse(const Json& object);

  std::string in_namespace;
  std::string name;
  std::string uid;
  std::string created;
  int64_t generation = 0;
  Declared declared;  // It selects no nodes.
  std::optional<size_t> replicas;
  Json status = Json::object();
};

struct DatasetStatus {
  bool is_ready() const { return reason == "Ready"; }

  std::string reason;  // That of the condition Ready.
  std::string message;
  bool is_failure = false;
  const Record* record = nullptr;  // Null if the Dataset is refused.
  size_t ready_nodes = 0;
  size_t desired_nodes = 0;
};

// Stores the status unless the Dataset has it already, and adds an Event if the reason is new.
Status WriteStatus(ApiClient& api, Informer<DatasetObject>& datasets, const DatasetObject& dataset,
                   const DatasetStatus& status);

}  // namespace resident::server::kubernetes

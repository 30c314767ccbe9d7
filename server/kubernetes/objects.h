// The parts of Kubernetes' own objects that Resident reads.
#pragma once

#include <map>
#include <string>

#include "server/kubernetes/watcher.h"

namespace resident::server::kubernetes {

using Labels = std::map<std::string, std::string>;

inline constexpr const char* kNodesPath = "/api/v1/nodes";

struct Node {
  static Node Parse(const Json& object) {
    return {object.at("metadata").value("labels", Labels()),
            object.value(Json::json_pointer("/spec/unschedulable"), false)};
  }

  // Whether it has all the labels, as for a pod's nodeSelector.
  bool Matches(const Labels& selector) const { return std::ranges::includes(labels, selector); }

  Labels labels;
  bool is_cordoned = false;
};

// A pod of the node service.
struct ServerPod {
  static Watcher::Collection CollectionIn(const ApiClient& api);
  static ServerPod Parse(const Json& object);

  std::string node;
  std::string address;  // Empty if the pod has no address yet, or no port for other nodes.
  bool is_running = false;
};

}  // namespace resident::server::kubernetes

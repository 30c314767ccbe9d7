#include "server/kubernetes/objects.h"

#include "server/config/cluster.h"

namespace resident::server::kubernetes {

Watcher::Collection ServerPod::CollectionIn(const ApiClient& api) {
  return {api.OwnPath("/api/v1", "pods"), "labelSelector=app.kubernetes.io/name%3Dresident"};
}

ServerPod ServerPod::Parse(const Json& object) {
  const Json& spec = object.at("spec");
  const Json& status = object.at("status");
  ServerPod pod{spec.value("nodeName", "")};
  for (const Json& container : spec.at("containers")) {
    for (const Json& port : container.value("ports", Json::array())) {
      if (port.value("name", "") != "peers" || !status.contains("podIP")) continue;
      pod.address = JoinHostAndPort(status.at("podIP"), port.at("containerPort").dump());
    }
  }
  const Json conditions = status.value("conditions", Json::array());
  const auto is_true = [&](const char* type) {
    return std::ranges::any_of(conditions, [&](const Json& condition) {
      return condition.at("type") == type && condition.at("status") == "True";
    });
  };
  // A server serves while its probe fails for a dataset of the configuration file. When a node is
  // lost, Kubernetes clears only the condition Ready.
  const bool only_fails_its_probe =
      !is_true("ContainersReady") &&
      status.contains(Json::json_pointer("/containerStatuses/0/state/running"));
  pod.is_running = (is_true("Ready") || only_fails_its_probe) && !pod.address.empty() &&
                   !object.at("metadata").contains("deletionTimestamp");
  return pod;
}

}  // namespace resident::server::kubernetes

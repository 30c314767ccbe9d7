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
  for (const Json& condition : status.value("conditions", Json::array())) {
    pod.is_ready |= condition.at("type") == "Ready" && condition.at("status") == "True";
  }
  pod.is_ready &= !pod.address.empty() && !object.at("metadata").contains("deletionTimestamp");
  return pod;
}

}  // namespace resident::server::kubernetes

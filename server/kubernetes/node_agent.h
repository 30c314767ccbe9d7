#pragma once

#include <map>
#include <set>
#include <string>
#include <thread>

#include "server/kubernetes/dataset_reconciler.h"

namespace resident::server::kubernetes {

// Tells the cluster what this node has, and loads the Datasets that select it. After any change its
// thread compares the node's state with the records and the Node's labels, and writes what differs.
class NodeAgent {
 public:
  // The arguments must outlive it. Destroying it closes the cluster's API client.
  NodeAgent(ClusterView& cluster, const TenantManager& tenants);
  ~NodeAgent() { cluster_.api->closing().Cancel(); }

 private:
  // The content id of what is resident here, by the id of its record.
  using Residents = std::map<std::string, std::string>;

  void Run();
  Status Reconcile();
  void RemoveEndedCopies(TenantService& service) const;
  Status AnnounceName(const TenantService& service, const Dataset& dataset);
  Status WithdrawRemovedNames(const std::vector<Records::Entry>& records);
  Status ReleaseLease(const std::string& id, const Residents& residents);
  Status UpdateLabels(const Node& node, const Residents& residents,
                      const DatasetReconciler::Progress& progress);

  ClusterView& cluster_;
  const TenantManager& tenants_;
  DatasetReconciler datasets_{cluster_, tenants_};
  const Stamp started_ = StampNow();
  std::map<std::string, Stamp> announced_;  // When each own name's announced version was made.
  std::set<std::string> declared_;          // The ids of the Datasets' records, as last seen.
  Time next_label_write_;
  std::jthread thread_;
};

}  // namespace resident::server::kubernetes

#pragma once

#include <future>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "server/base/thread_group.h"
#include "server/kubernetes/dataset_load.h"
#include "server/service/tenant_manager.h"

namespace resident::server::kubernetes {

// Keeps resident the Datasets that select this node. Each load has a thread of its own, and is
// tried again if it fails. Only one thread may call it.
class DatasetReconciler {
 public:
  // The ids of some Datasets' records.
  struct Progress {
    std::set<std::string> loading;
    std::set<std::string> failed;  // They failed for a cause that another node may not have.
  };

  DatasetReconciler(ClusterView& cluster, const TenantManager& tenants)
      : cluster_(cluster), tenants_(tenants) {}
  ~DatasetReconciler() { closing_.Cancel(); }

  // Starts and cancels loads, and lets go of the Datasets that no longer select `node`. It sets the
  // cluster's alarm for the time when it has more to do.
  Progress Reconcile(const std::vector<Records::Entry>& records, const Node& node);

 private:
  using Outcome = Result<std::optional<HeldVersion>>;

  struct Task {
    std::weak_ptr<TenantService> service;
    std::string goal;  // What the last try was for.
    std::string held_goal;
    std::optional<HeldVersion> held;
    std::future<Outcome> running;
    CancellationSource cancellation;
    std::optional<Error> error;
    Duration pause{};
    Time due;
  };

  void Advance(Task& task, const Records::Entry& record, const TenantManager::ServiceRef& service);
  void Start(Task& task, const Records::Entry& record, const TenantManager::ServiceRef& service);
  void Finish(Task& task, const Records::Entry& record, Outcome outcome);
  void RecordFailure(const Records::Entry& record, const Error& error);

  ClusterView& cluster_;
  const TenantManager& tenants_;
  CancellationSource closing_;
  std::map<std::string, Task> tasks_;
  ThreadGroup threads_;
};

}  // namespace resident::server::kubernetes

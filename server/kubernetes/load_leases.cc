#include "server/kubernetes/load_leases.h"

#include <ranges>

#include "server/telemetry/log.h"

namespace resident::server::kubernetes {
namespace {

constexpr std::chrono::seconds kLeaseDuration{15};
constexpr std::chrono::seconds kRenewalInterval{5};

}  // namespace

Watcher::Collection LoadLease::CollectionIn(const ApiClient& api) {
  return {api.OwnPath("/apis/coordination.k8s.io/v1", "leases"),
          "labelSelector=app.kubernetes.io/name%3Dresident"};
}

LoadLeases::LoadLeases(ApiClient& api, std::string node, std::function<void()> on_release)
    : api_(api),
      node_(std::move(node)),
      path_(LoadLease::CollectionIn(api).path),
      on_release_(std::move(on_release)),
      leases_(api, LoadLease::CollectionIn(api), [] {}),
      renewer_([this](const CancellationToken& stop) {
        while (SleepFor(kRenewalInterval, stop)) RenewAll();
      }) {}

Result<Claim> LoadLeases::TryClaim(const std::string& id) {
  const KeyedMutex::Guard guard = writing_.Lock(id);
  if (Claim claim = FindClaim(id)) return claim;
  const auto lease = leases_.Find(id);
  if (lease && lease->holder != node_ && Now() < lease.changed + kLeaseDuration) return nullptr;
  RETURN_IF_ERROR(leases_.CheckConnected());
  if (const Status written = Write(id, lease); !written) {
    // Another node was first, or the watch has yet to show that the Lease is gone.
    const Error& error = written.error();
    return error.Is(kConflict) || (lease && error.Is(kNoSuchObject)) ? Result<Claim>(nullptr)
                                                                     : Failure(error);
  }
  Claim claim(this, [](LoadLeases* leases) { leases->on_release_(); });
  const MutexLock lock(mutex_);
  claims_[id] = claim;
  return claim;
}

std::vector<std::string> LoadLeases::Released() const {
  const MutexLock lock(mutex_);
  std::vector<std::string> ids;
  for (const auto& [id, claim] : claims_) {
    if (claim.expired()) ids.push_back(id);
  }
  return ids;
}

Status LoadLeases::Delete(const std::string& id) {
  const KeyedMutex::Guard guard = writing_.Lock(id);
  if (FindClaim(id)) return {};
  if (const auto lease = leases_.Find(id); lease && lease->holder == node_) {
    RETURN_IF_ERROR(api_.Delete(Cat(path_, "/", id), lease.resource_version));
  }
  const MutexLock lock(mutex_);
  claims_.erase(id);
  return {};
}

Claim LoadLeases::FindClaim(const std::string& id) const {
  const MutexLock lock(mutex_);
  const auto found = claims_.find(id);
  return found == claims_.end() ? nullptr : found->second.lock();
}

Status LoadLeases::Write(const std::string& id, const Informer<LoadLease>::Entry& old) {
  const Json lease = {{"metadata",
                       {{"name", id},
                        {"resourceVersion", old.resource_version},
                        {"labels", {{"app.kubernetes.io/name", "resident"}}}}},
                      {"spec",
                       {{"holderIdentity", node_},
                        {"leaseDurationSeconds", kLeaseDuration.count()},
                        {"renewTime", TimestampNow(/*digits=*/6)}}}};
  ASSIGN_OR_RETURN(const Json stored,
                   old ? api_.Replace(Cat(path_, "/", id), lease) : api_.Create(path_, lease));
  leases_.Remember(stored);
  return {};
}

// A load goes on if its Lease is lost. Then two nodes load the data, and each has a whole version.
void LoadLeases::RenewAll() {
  for (const auto& listed : leases_.All()) {
    if (listed->holder != node_) continue;
    const KeyedMutex::Guard guard = writing_.Lock(listed.key);
    const auto lease = leases_.Find(listed.key);
    if (!FindClaim(listed.key) || !lease || lease->holder != node_) continue;
    const Status renewed = Write(lease.key, lease);
    if (!renewed) LogFailure("kubernetes_failed", "cannot renew a Lease: ", renewed.error());
  }
}

}  // namespace resident::server::kubernetes

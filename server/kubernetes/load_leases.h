#pragma once

#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "server/base/keyed_mutex.h"
#include "server/cluster/coordinator.h"
#include "server/kubernetes/watcher.h"

namespace resident::server::kubernetes {

// A Lease object of Resident's.
struct LoadLease {
  static Watcher::Collection CollectionIn(const ApiClient& api);
  static LoadLease Parse(const Json& object) {
    return {object.at("spec").value("holderIdentity", "")};
  }

  std::string holder;
};

// The Lease objects by which one node at a time reads an origin or runs a builder. A Lease exists
// only while that goes on. It has expired when this node has seen no renewal for its duration, so
// the nodes' clocks need not agree. It must outlive its claims. Thread-safe.
class LoadLeases {
 public:
  // `on_release` is called when a claim's last reference goes. It must not block.
  LoadLeases(ApiClient& api, std::string node, std::function<void()> on_release);

  const Watcher& watcher() const { return leases_; }

  // Returns null while another node holds the Lease. It is renewed for as long as the claim lasts.
  Result<Claim> TryClaim(const std::string& id);

  // Returns null unless this node has a claim.
  Claim FindClaim(const std::string& id) const;

  // The Leases whose claims have ended. Each stays until Delete, so that this node can first record
  // what it has loaded.
  std::vector<std::string> Released() const;

  // Does nothing if the Lease has been claimed again.
  Status Delete(const std::string& id);

 private:
  Status Write(const std::string& id, const Informer<LoadLease>::Entry& old);
  void RenewAll();

  ApiClient& api_;
  const std::string node_;
  const std::string path_;
  const std::function<void()> on_release_;
  Informer<LoadLease> leases_;
  KeyedMutex writing_;
  mutable Mutex mutex_;
  std::map<std::string, std::weak_ptr<void>> claims_ GUARDED_BY(mutex_);
  std::jthread renewer_;
};

}  // namespace resident::server::kubernetes

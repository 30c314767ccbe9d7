#pragma once

#include <atomic>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/service/tenant_service.h"
#include "server/store/receipt_signer.h"

namespace resident::server {

// Owns the node's state and a TenantService for the operator and for each tenant, and runs their
// start, their timers and their end. Thread-safe.
class TenantManager {
 public:
  struct Options {
    TenantService::Options service;  // The operator's. Tenants' differ only as `tenants` says.
    std::vector<std::pair<Tenant, SourceAllowlist>> tenants;
    BudgetLimits budgets;
    Duration idle_timeout = kNever;
    ReplicaListener listener;
    Peers* peers = nullptr;
    Coordinator* coordinator = nullptr;
    Clock clock = Now;
  };

  // `devices`, the peers and the coordinator must outlive the result.
  static Result<std::unique_ptr<TenantManager>> Open(const Devices& devices,
                                                     const Options& options);

  // The listener is not told of the replicas that are freed here.
  ~TenantManager();

  // A reference delays the tenant's removal, so keep it only for one call.
  using ServiceRef = std::shared_ptr<TenantService>;

  // The operator's service comes first, and then the tenants' in the order of their names.
  std::vector<ServiceRef> all() const;
  TenantService& operator_service() const { return *operator_service_; }

  // Null if this server has no such tenant.
  ServiceRef Find(const std::string& tenant) const;

  // Opens the tenant's stored state, if it has any. The name must be new. Add and Remove must not
  // run at the same time.
  Status Add(const Tenant& tenant, SourceAllowlist allowlist);

  // Ends the tenant's loads and leases and frees its memory, but leaves its stored state. Call it
  // once no call of the tenant's is in progress.
  void Remove(const std::string& tenant);

  const ReceiptSigner& signer() const { return *signer_; }

  // As resident.v1.Device.net_saved_bytes, for those of `replicas` that are on the device.
  uint64_t NetSavedOn(const Device& device, const std::vector<ReplicaReport>& replicas) const;

  // Call it once readers can connect. Loads wait for an earlier server's readers for
  // `return_timeout` from now, and pinned datasets that no reader brings back are then loaded
  // again.
  void Start(Duration return_timeout);

  // Ends the leases, replicas and waits whose time has come.
  void Expire();

  // Calls Expire whenever that is due. Returns when `token` is cancelled, or when nothing has been
  // resident for `exit_timeout`.
  void RunTimers(const CancellationToken& token, Duration exit_timeout);

  // Makes loads fail soon. Call it before the lifelines are closed: if nobody holds a lease, it
  // records that the next server has no reader to wait for.
  void Stop();

 private:
  struct Entry {
    std::unique_ptr<TenantService> service;
    ServiceRef shared;
    std::future<void> unreferenced;  // Ready when `shared` and all its copies are gone.
  };

  TenantManager(const Devices& devices, const Options& options);

  void ExpectReaders();
  void OnReplicaEvent(const ReplicaEvent& event) const;

  const TenantService::Options service_options_;
  const Clock clock_;
  const ReplicaListener listener_;
  Fd state_directory_;  // By now its path may lead to another server's.
  std::atomic<bool> is_started_ = false;
  std::atomic<bool> is_closing_ = false;
  NodeState node_;
  TenantService* operator_service_ = nullptr;
  mutable Mutex mutex_;
  std::map<std::string, Entry> entries_ GUARDED_BY(mutex_);
  std::unique_ptr<ReceiptSigner> signer_;
};

}  // namespace resident::server

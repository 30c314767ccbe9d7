#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "server/catalog/catalog.h"

namespace resident::server {

// A server's catalogs, the operator's and one for each tenant, and their state directory.
// Thread-safe.
class Catalogs {
 public:
  struct Options {
    std::string state_directory;
    Duration idle_timeout = kNever;
    Clock clock = std::chrono::steady_clock::now;
    ReplicaListener listener;
    bool state_is_chosen = true;  // See BlobStore.
    Budgets budgets;
    int threads = 1;
    std::vector<std::pair<Tenant, SourceAllowlist>> tenants;
    Peers* peers = nullptr;
  };

  // `devices` and the peers must outlive it.
  static Result<std::unique_ptr<Catalogs>> Open(const Devices& devices, const Options& options);

  // The listener is not told of the replicas that go with it.
  ~Catalogs();

  // The operator's comes first, and then the tenants' as they were given.
  const std::vector<std::unique_ptr<Catalog>>& all() const { return all_; }
  Catalog& operators() const { return *all_.front(); }
  Catalog* Of(const std::string& tenant) const;  // Null if this server has none such.
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): Open sets it.
  const ReceiptSigner& notary() const { return *notary_; }

  // Readers can connect from now on. Loads have waited for them since Open, and do for this long.
  void AwaitReadersFor(Duration time);

  // Ends the leases, replicas and automatic names whose time has come.
  void Expire();

  // Calls Expire whenever that is due, until stopped or nothing has been resident for `limit`.
  void Tend(const std::stop_token& stop, Duration limit);

  // Makes loads fail soon. It comes before the lifelines are closed: if nobody holds anything, it
  // tells the next server that there is no one to wait for.
  void Stop();

 private:
  Catalogs(const Devices& devices, const Options& options);

  Status Add(const Options& options, const Tenant& tenant, const SourceAllowlist& bounds);
  void ExpectReaders();

  const Clock clock_;
  const std::string vacated_;  // That file's path.
  Pool pool_;
  std::vector<std::unique_ptr<Catalog>> all_;
  std::optional<ReceiptSigner> notary_;
};

}  // namespace resident::server

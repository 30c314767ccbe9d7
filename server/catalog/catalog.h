#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "server/catalog/admission.h"
#include "server/catalog/budgets.h"
#include "server/catalog/devices.h"
#include "server/catalog/drafts.h"
#include "server/catalog/recognizer.h"
#include "server/catalog/registry.h"
#include "server/catalog/replicas.h"
#include "server/catalog/store.h"
#include "server/loader/loader.h"

namespace resident::server {

// As RegisterRequest.
struct RegisterCommand {
  std::string name;
  Source source;
  DeviceId device;
  DatasetOptions options;
  bool lazy = false;
  std::optional<Duration> deadline;
};

// As AcquireRequest.
struct AcquireCommand {
  std::string name;
  std::string key;
  std::optional<Source> source;
  uint64_t version = 0;
  DeviceId device;
  HandleKind kind = HandleKind::kUnspecified;
  LeaseTerms terms;
  bool may_wait = true;  // If not, only a resident replica or the loader role will do.
  bool publish = false;
  bool durable = false;
  Hints hints;
};

// What the server knows and decides. It joins the names (Registry) to the memory (Replicas), and
// does the operations that need both. residency.proto gives their contracts. Thread-safe.
class Catalog {
 public:
  struct Options {
    std::string state_directory;
    Duration idle_timeout = kNever;
    Clock clock = std::chrono::steady_clock::now;
    ReplicaListener listener;
    bool state_is_chosen = true;  // See Vault.
    Budgets budgets;
  };

  // Takes up the stored names, none of them resident. `devices` and `loader` must outlive it.
  static Result<std::unique_ptr<Catalog>> Open(const Devices& devices, Loader& loader,
                                               const Options& options);

  // The listener is not told of the replicas that go with it.
  ~Catalog() { replicas_.FallSilent(); }

  Result<std::shared_ptr<const Dataset>> Register(const RegisterCommand& command,
                                                  const Patience& patience = {});
  Status Unregister(const std::string& name);

  // Register's `validate_only`.
  Status Validate(const RegisterCommand& command) const;

  // Opens it and reads its headers.
  Status CheckSource(const Source& source) const;

  // Removes the name if it is a declared one.
  Status Withdraw(const std::string& name);

  Result<Grant> Acquire(const AcquireCommand& command, const Patience& patience = {});

  // An Acquire by name or source that leaves no lease.
  Result<std::shared_ptr<const Dataset>> Prefetch(AcquireCommand command,
                                                  const Patience& patience = {});

  Result<uint64_t> Evict(const std::string& name, const DeviceId& device, HandleKind kind,
                         bool force);

  // Ends the leases, replicas and automatic names whose time has come.
  void Expire();

  // Calls Expire whenever that is due, until stopped or nothing has been resident for `limit`.
  void Tend(const std::stop_token& stop, Duration limit);

  const Devices& devices() const { return devices_; }
  const Registry& registry() const { return registry_; }
  Registry& registry() { return registry_; }
  Replicas& replicas() { return replicas_; }
  const Replicas& replicas() const { return replicas_; }
  Admission& admission() { return admission_; }
  const Admission& admission() const { return admission_; }
  Drafts& drafts() { return drafts_; }

 private:
  Catalog(const Devices& devices, Loader& loader, std::unique_ptr<Store> store,
          const Options& options);

  // Until the claim goes, what was loaded stays.
  struct Admitted {
    std::shared_ptr<const Dataset> dataset;
    Replicas::Claim claim;
  };

  // A load that is to be made.
  struct Shipment {
    const std::string& name;
    Content& content;
    const Placement& placement;
    Demand& demand;
    Errand& errand;
    bool will_be_read_again = false;
  };
  using Loaded = Result<std::unique_ptr<Allotment>>;

  Result<std::vector<Placement>> Plan(const RegisterCommand& command) const;
  Result<Grant> Lend(const AcquireCommand& command, Demand& demand);
  Result<Grant> Offer(const AcquireCommand& command, Demand& demand);
  Result<Grant> AcquireFrom(const Dataset& dataset, const AcquireCommand& command, Demand& demand);
  Result<std::shared_ptr<const Dataset>> Refresh(const std::string& name, const Demand& reader);
  Result<Admitted> Admit(Registry::Turn turn, const RegisterCommand& command,
                         const std::vector<Placement>& placements, Demand& demand);
  Loaded Reload(const Dataset& dataset, const Version& version, const Shipment& shipment);
  Loaded Restore(const Shipment& shipment);
  Loaded Load(const Inspection& inspection, const Shipment& shipment);
  void ForgetIfSpent(const Dataset& dataset);

  const Devices& devices_;
  Loader& loader_;
  const Clock clock_;
  const std::unique_ptr<Store> store_;
  const Vault vault_;
  Turns drafting_;  // Leases and replicas hold parts of these two, which must outlive them.
  Rooms rooms_;
  Replicas replicas_;
  Admission admission_;
  Registry registry_;
  Recognizer recognizer_;
  Drafts drafts_;
};

}  // namespace resident::server

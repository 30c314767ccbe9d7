#pragma once

#include <functional>
#include <future>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "server/catalog/admission.h"
#include "server/catalog/drafts.h"
#include "server/catalog/pool.h"
#include "server/catalog/recognizer.h"
#include "server/catalog/registry.h"
#include "server/catalog/replicas.h"
#include "server/catalog/supply.h"
#include "server/device/devices.h"
#include "server/loader/loader.h"
#include "server/store/metadata_store.h"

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
  bool local = false;
  Hints hints;

  // As in streaming.proto. One of them at most.
  std::optional<std::vector<std::string>> early;  // With the tensors that come first.
  std::optional<uint64_t> paged;                  // With the size of the cache, or zero.
};

// What the server knows and decides for one tenant. It joins that tenant's names (Registry) to the
// memory (Replicas), and does the operations that need both. residency.proto gives their contracts.
// Thread-safe.
class Catalog {
 public:
  struct Options {
    Tenant tenant;
    SourceAllowlist bounds;
    std::string state_directory;
    bool state_is_chosen = true;  // See BlobStore.
    int threads = 1;              // Each tenant has its own, so that none takes another's.
    Catalog* commons = nullptr;   // For a tenant the operator's, which may share names with it.
    Peers* peers = nullptr;       // In a cluster.
  };

  // Takes up the stored names, none of them resident. `pool`, the commons and the peers must
  // outlive it.
  static Result<std::unique_ptr<Catalog>> Open(Pool& pool, const Options& options);

  // These three are of the tenant's own names, and then of those that are shared with it.
  Result<std::shared_ptr<const Dataset>> Find(const std::string& name) const;
  std::shared_ptr<const Dataset> After(const std::string& name) const;
  std::vector<Registry::Subscription> Subscribe(const std::string& name,
                                                const std::function<void()>& on_change);

  // As Find, but unless the name is this node's own, it first takes up the cluster's latest
  // version. If it is `thorough` and finds none, it waits even for the nodes that have stopped
  // answering.
  Result<std::shared_ptr<const Dataset>> Resolve(const std::string& name, bool thorough = true);

  // The files or the durable copy that hold the current version, as far as can be told unread.
  Result<OpenedSourcePtr> OpenOrigin(const Dataset& dataset) const;

  // What the operator shares with this tenant.
  std::vector<std::shared_ptr<const Dataset>> Shared() const;
  bool IsShared(const std::string& name) const;

  // The catalog of the tenant whose name it is.
  Catalog& HomeOf(const std::string& name) { return Borrows(name) ? *commons_ : *this; }
  Catalog& OfOwner(const std::string& owner) {
    return commons_ && owner.empty() ? *commons_ : *this;
  }

  // A lease's, a lifeline's or a ticket's id, as this tenant gives it.
  template <typename Id>
  Id Own(std::string text) const {
    return {std::move(text), tenant_.name};
  }

  Result<std::shared_ptr<const Dataset>> Register(const RegisterCommand& command,
                                                  const Patience& patience = {});
  Status Unregister(const std::string& name);

  // Register's `validate_only`.
  Status Validate(const RegisterCommand& command) const;

  // Opens it and reads its headers.
  Status CheckSource(const Source& source) const;

  // Removes the name if it is a declared one.
  Status Withdraw(const std::string& name);

  Result<Grant> Acquire(AcquireCommand command, const Patience& patience = {});

  // An Acquire by name or source that leaves no lease.
  Result<std::shared_ptr<const Dataset>> Prefetch(AcquireCommand command,
                                                  const Patience& patience = {});

  Result<uint64_t> Evict(const std::string& name, const DeviceId& device, HandleKind kind,
                         bool force);

  // Forgets the automatic names that have no replica left.
  void Prune();

  // Makes loads fail soon, those in progress and all later ones.
  void Stop() { stopping_.Cancel(); }

  // Waits for those that early readers began. No other call may be in progress.
  void AwaitDetachedLoads() { detached_.clear(); }

  const Tenant& tenant() const { return tenant_; }
  const Devices& devices() const { return devices_; }
  const Registry& registry() const { return registry_; }
  Registry& registry() { return registry_; }
  Replicas& replicas() { return replicas_; }
  const Replicas& replicas() const { return replicas_; }
  Admission& admission() { return admission_; }
  const Admission& admission() const { return admission_; }
  Drafts& drafts() { return drafts_; }
  const Bids& bids() const { return bids_; }
  Turns& digesting() { return digesting_; }
  MetadataStore& store() { return *store_; }
  Turns& returning() { return returning_; }

 private:
  Catalog(Pool& pool, std::unique_ptr<MetadataStore> store, const Options& options);

  // Until the claim goes, what was loaded stays.
  struct Admitted {
    std::shared_ptr<const Dataset> dataset;
    Replicas::Claim claim;
  };

  // A load that is to be made.
  struct Shipment {
    const std::string& name;
    const std::shared_ptr<Content>& content;
    const Placement& placement;
    Demand& demand;
    LoadState& errand;
    bool will_be_read_again = false;
  };
  using Loaded = Result<std::shared_ptr<Allotment>>;

  bool Borrows(const std::string& name) const;
  Status CheckMayWrite() const;
  Status CheckMayChange(const std::string& name) const;
  Result<Grant> Borrow(const AcquireCommand& command, Demand& demand);
  Result<std::vector<Placement>> Plan(const RegisterCommand& command) const;
  Result<Grant> Lend(const AcquireCommand& command, Demand& demand);
  Result<Grant> Offer(const AcquireCommand& command, Demand& demand);
  Result<Grant> AcquireFrom(const Dataset& dataset, const AcquireCommand& command, Demand& demand);
  Result<std::shared_ptr<const Dataset>> Refresh(const std::string& name, const Demand& reader);
  Result<Admitted> Admit(Registry::Turn turn, const RegisterCommand& command,
                         const std::vector<Placement>& placements, Demand& demand);
  void ForgetIfSpent(const Dataset& dataset);

  // In catalog_loading.cc.
  Supply SupplyOf(Supply::Order order, Demand& demand);
  Loaded LoadFirst(const OpenedSourcePtr& inspection, const Sighting& sighting,
                   const Shipment& shipment);
  Loaded Reload(const Dataset& dataset, const Version& version, const Shipment& shipment);
  Loaded Load(Supply& supply, const Shipment& shipment);
  Result<Digest> Fill(Upload& upload, OpenedSourcePtr supplier, Supply& supply,
                      const Shipment& shipment);

  // In catalog_streaming.cc.
  void MakeEarly(Replicas::Order& order, const Dataset& dataset,
                 const std::shared_ptr<const Version>& version, std::vector<std::string> first);
  void Detach(std::function<void()> load);
  Status MakePaged(Replicas::Order& order, const Dataset& dataset, const Version& version,
                   const AcquireCommand& command, Demand& demand);
  Result<OpenedSourcePtr> OpenForPaging(const Dataset& dataset, const Demand& demand);
  Loaded OpenCache(const Dataset& dataset, const Placement& placement, LoadState& errand,
                   Demand& demand);

  // In catalog_copying.cc.
  bool IsClusters(const std::string& name) const;
  Result<std::shared_ptr<const Dataset>> Look(const AcquireCommand& command);
  Result<std::shared_ptr<const Dataset>> Follow(const std::string& name, bool thorough);
  Result<std::shared_ptr<const Dataset>> Copy(const Holding& holding, const Dataset* seen);
  Result<std::shared_ptr<const Dataset>> FetchBuilt(const Drafts::Offer& offer, Demand& demand);

  const Tenant tenant_;
  const int threads_;
  const SourceAllowlist bounds_;
  Catalog* const commons_;
  Peers* const peers_;
  const Devices& devices_;
  Replicas& replicas_;
  Turns& returning_;
  Bids& bids_;
  Turns digesting_;  // By content.
  CancellationSource stopping_;
  Loader loader_;
  const std::unique_ptr<MetadataStore> store_;
  BlobStore vault_;
  Admission admission_;
  Registry registry_;
  Recognizer recognizer_;
  Drafts drafts_;
  std::mutex detaching_;
  std::list<std::future<void>> detached_;
};

}  // namespace resident::server

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/base/thread_group.h"
#include "server/loader/loader.h"
#include "server/paging/board_poller.h"
#include "server/registry/content_index.h"
#include "server/registry/registry.h"
#include "server/service/cache_writer.h"
#include "server/service/evictor.h"
#include "server/service/name_updater.h"
#include "server/service/node_state.h"
#include "server/store/blob_store.h"

namespace resident::server {

// Everything that the server keeps for one tenant or for the operator. Each operation is a function
// in a file of its own in this folder, and takes a TenantService. So a call cannot name another
// tenant's data, and no handler has to check. residency.proto gives the operations' contracts.
// Thread-safe, as is each member.
class TenantService {
 public:
  struct Options {
    Tenant tenant;
    SourceAllowlist allowlist;
    std::string state_directory;
    bool state_is_chosen = true;  // See BlobStore.
    int threads = 1;              // Each tenant has its own copy workers.

    Quota disk_cache{0};            // All tenants share it.
    bool fills_host_cache = false;  // Data is copied there even if no reader suspends it.

    // These are told of each background load, and each copy to the disk cache, that fails.
    std::function<void(const Tenant&, const Error&)> on_prefetch_failed;
    std::function<void(const Tenant&, const Error&)> on_caching_failed;
  };

  // Restores the stored names. `operator_service` is null for the operator's own service. It and
  // `node` must outlive the result.
  static Result<std::unique_ptr<TenantService>> Open(NodeState& node,
                                                     TenantService* operator_service,
                                                     const Options& options);

  // Finds one of the tenant's own names, or one that the operator shares with it.
  Result<DatasetPtr> Find(const std::string& name) const;

  // Of those names, the dataset that sorts next after `name`, or null.
  DatasetPtr After(const std::string& name) const;

  // Calls `listener` whenever Find may give another result for the name.
  std::vector<NameWatchers::Subscription> Watch(const std::string& name,
                                                const NameWatchers::Listener& listener);

  // The datasets that the operator shares with this tenant.
  std::vector<DatasetPtr> SharedDatasets() const;

  // Whether the operator shares the name with this tenant, even if it has no version yet. A name
  // that the tenant had first stays its own.
  bool IsShared(const std::string& name) const;

  // The service whose registry has the name: the operator's if it is shared, and else this one.
  TenantService& OwnerOf(const std::string& name);

  // Fails with NOT_PERMITTED for a tenant that may only read.
  Status CheckMayWrite() const;

  // The same, and fails with DATASET_DECLARED for a shared name.
  Status CheckMayEvict(const std::string& name) const;

  // The same, and also for the name of a Dataset object.
  Status CheckMayChange(const std::string& name) const;

  // The audience of a replica of this tenant's, as in ReplicaSpec.
  std::string AudienceOf(const std::string& name, const Content& content,
                         const Placement& placement) const;

  // The name under which this tenant knows a replica that shares memory with one of `owner`'s. It
  // is empty if the tenant may not see it.
  std::string NameOf(const Sharer& sharer, const std::string& owner) const;

  // As ContentIndex::Create, but idle data makes way if the tenant's metadata is at its limit.
  Result<ContentPtr> NewContent(std::string id, Layout layout);

  // A source of cancellation for one load, which `stopping` cancels too.
  CancellationSource NewCancellation() const { return CancellationSource(stopping.token()); }

  // A lease's, a lifeline's or a ticket's id, from the text that this tenant gave.
  template <typename Id>
  Id OwnId(std::string text) const {
    return {std::move(text), tenant.name};
  }

  const Options options;
  const Tenant& tenant = options.tenant;
  NodeState& node;
  TenantService* const operator_service;
  const CancellationSource stopping{node.stopping.token()};  // The server or the tenant is ending.

  const std::unique_ptr<MetadataStore> store;
  BlobStore blobs{
      *store,
      tenant,
      options.state_directory,
      options.state_is_chosen,
      {options.disk_cache, [this](const std::string& id) { names.RemoveUnusedNamesLater(id); }}};
  Quota metadata{tenant.max_metadata};
  Loader loader{options.threads};
  ContentIndex contents{loader, metadata};
  Registry registry{*store, metadata};
  NameUpdater names{node, tenant, registry, blobs, metadata, background};
  Evictor evictor{node, tenant};
  CacheWriter cache_writer{*this, background};
  KeyedMutex write_calls;  // By lease. One Allocate or Seal of a lease runs at a time.
  KeyedMutex digesting;    // By content. One digest of a content is computed at a time.
  ConcurrencyLimiter board_limiter{256, "early or paged lease"};
  BoardPoller boards;
  ThreadGroup background;  // Its tasks use the members above, so it is declared last.

 private:
  TenantService(NodeState& node, TenantService* operator_service, Options options,
                std::unique_ptr<MetadataStore> store)
      : options(std::move(options)),
        node(node),
        operator_service(operator_service),
        store(std::move(store)) {}

  bool HasSharedVersion(const std::string& name) const;
};

}  // namespace resident::server

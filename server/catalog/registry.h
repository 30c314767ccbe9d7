#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/catalog/replicas.h"
#include "server/store/blob_store.h"
#include "server/store/metadata_store.h"

namespace resident::server {

struct Dataset : Registration {
  // Earlier versions, which last for as long as their leases.
  std::vector<std::weak_ptr<const Version>> earlier;

  // Where the configuration file has it stay resident.
  std::vector<Placement> preloaded;

  // The version with that number, or the current one for zero.
  Result<std::shared_ptr<const Version>> VersionNumbered(uint64_t number) const;
};

// The names. Each holds a claim on its current version's replicas. A change is stored before it
// can be seen, and lookups never wait for the disk. Thread-safe.
class Registry {
 public:
  Registry(MetadataStore& store, BlobStore& vault, Replicas& replicas)
      : store_(store), vault_(vault), replicas_(replicas) {}

  // Takes up a registration that is already stored.
  void Restore(const Registration& registration);

  // Numbers the calls that change names, in the order in which they began.
  using Turn = uint64_t;
  Turn Begin() { return ++last_turn_; }

  // A turn that any further change of the name supersedes.
  Turn LatestTurn(const std::string& name);

  // A change that is stored but not yet visible may already have lost its predecessor's file.
  void AwaitChange() { const std::scoped_lock changing(change_mutex_); }

  // Sets the names that the configuration file declares, whether or not they have a version yet,
  // each with the tenants that it is shared with.
  using Audiences = std::map<std::string, std::set<std::string>>;
  void Reserve(Audiences names);

  // Says why a declared name has no version, for as long as it has none and is not declared anew.
  void Excuse(const std::string& name, const Error& error);

  bool IsSharedWith(const std::string& name, const std::string& tenant) const;

  // As After, of those that have a declared version and are shared with the tenant.
  std::shared_ptr<const Dataset> SharedAfter(const std::string& name,
                                             const std::string& tenant) const;

  // Fails if the name is that file's.
  Status CheckUndeclared(const std::string& name) const;

  // Fails if the name is durable data's.
  Status CheckNotDurable(const std::string& name) const;

  // Makes `content` the name's current version, under a new number unless it already is. A slow
  // call does not undo one with a later turn, except for an automatic name, which the next Acquire
  // puts right. Only a declaration replaces a declaration, and no source replaces durable data.
  Result<std::shared_ptr<const Dataset>> Put(Turn turn, const std::string& name,
                                             std::shared_ptr<Content> content,
                                             const Sighting& sighting, DatasetOptions options,
                                             const std::vector<Placement>& preloaded = {});

  // Takes up another node's version, with its number unless this name has had that. Fails with
  // SUPERSEDED if the name no longer has the version of `seen`, which is null for none.
  Result<std::shared_ptr<const Dataset>> PutCopy(const Registration& copy, const Dataset* seen);

  // Removes the name, unless `check` fails for it.
  Status Remove(const std::string& name, const std::function<Status(const Dataset&)>& check);

  Result<std::shared_ptr<const Dataset>> Find(const std::string& name) const;

  // Null unless it is the content of some name's current version.
  std::shared_ptr<Content> FindContent(const std::string& id) const;

  // The version that a reader hands back. If the name has moved on, it becomes an earlier one.
  std::shared_ptr<const Version> Recall(const Receipt& receipt);

  // Calls `on_change` after each change of the name, on the thread that made it and with no other
  // change in progress. A call may still come just after the result is destroyed.
  using Subscription = Owned<std::multimap<std::string, std::function<void()>>::iterator>;
  Subscription Subscribe(const std::string& name, std::function<void()> on_change);

  std::set<std::string> SubscribedNames() const;

  // The dataset whose name sorts next after `name`, or null.
  std::shared_ptr<const Dataset> After(const std::string& name) const;

  std::vector<std::shared_ptr<const Dataset>> All() const;

 private:
  struct Entry {
    std::shared_ptr<const Dataset> dataset;
    Replicas::Claim claim;
  };

  std::shared_ptr<Content> ContentFor(const Receipt& receipt) const;
  Status Advance(Dataset& dataset, const Version& next);
  Result<std::shared_ptr<const Dataset>> Commit(const std::shared_ptr<const Dataset>& old,
                                                Dataset dataset, Entry& entry);
  Entry NewEntry(Dataset dataset);

  // Swaps the name's entry with `entry`, where one without a dataset stands for none.
  void Exchange(const std::string& name, Entry& entry);

  MetadataStore& store_;
  BlobStore& vault_;
  Replicas& replicas_;
  std::mutex change_mutex_;  // Orders changes, and is held while they are stored.
  std::atomic<Turn> last_turn_ = 0;
  std::map<std::string, Turn> changed_in_;  // Under change_mutex_.
  mutable std::mutex mutex_;
  std::multimap<std::string, std::function<void()>> subscribers_;
  std::map<std::string, Entry> entries_;
  Audiences reserved_;
  std::map<std::string, std::string> excuses_;
};

}  // namespace resident::server

#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/base/mutex.h"
#include "server/base/quota.h"
#include "server/registry/dataset.h"
#include "server/store/metadata_store.h"

namespace resident::server {

// One tenant's names and their versions. A change is stored before it can be seen, and lookups
// never wait for the disk. Thread-safe, but callers must take turns at changing any one name.
class Registry {
 public:
  // Each name is charged to `metadata`.
  Registry(MetadataStore& store, Quota& metadata) : store_(store), metadata_(metadata) {}

  // Lookups.

  // Fails with DATASET_NOT_FOUND.
  Result<DatasetPtr> Find(const std::string& name) const;
  DatasetPtr FindOrNull(const std::string& name) const;

  // The dataset whose name sorts next after `name`, or null.
  DatasetPtr After(const std::string& name) const;

  std::vector<DatasetPtr> All() const;

  // The datasets whose current version has that content.
  std::vector<DatasetPtr> FindByContent(const std::string& content_id) const;

  // The datasets whose sighting has that OriginOf.
  std::vector<DatasetPtr> FindByOrigin(const std::string& origin) const;

  // The configuration file's names.

  // Replaces the declared names, whether or not they have a version yet. Each comes with the
  // tenants that it is shared with.
  using DeclaredNames = std::map<std::string, std::set<std::string>>;
  void SetDeclared(const DeclaredNames& names);

  // Records why a declared name has no version, for Find's error message.
  void SetDeclarationError(const std::string& name, const Error& error);

  bool IsSharedWith(const std::string& name, const std::string& tenant) const;

  // The tenants that may see a content, under `name` or under any of its other names.
  std::set<std::string> TenantsOf(const std::string& name, const std::string& content_id) const;

  // As After, of the names that have a declared version and are shared with `tenant`.
  DatasetPtr SharedAfter(const std::string& name, const std::string& tenant) const;

  // Fails with DATASET_DECLARED if only the configuration file may change the name.
  Status CheckUndeclared(const std::string& name) const;

  // Fails with DATASET_DURABLE if the name holds durable data.
  Status CheckNotDurable(const std::string& name) const;

  // Changes. Each fails with STATE_FAILED, and changes nothing, if the store does.

  // Makes a stored registration visible, at the start.
  void Restore(const Registration& registration);

  // Orders the slow calls that change one name by when they began. Keep it until Put has returned.
  using ChangeNumber = Owned<uint64_t>;
  ChangeNumber BeginChange(const std::string& name);

  // The same for a call that any other change of the name supersedes, even one that began earlier.
  ChangeNumber BeginYieldingChange(const std::string& name);

  struct Change {
    std::string name;
    ContentPtr content;
    Sighting sighting;
    DatasetOptions options;
    std::vector<Placement> placements;  // Where the call has loaded the content.
    uint64_t min_version = 0;           // A new version gets at least this number.
  };

  // Makes the content the name's current version, under a new number unless it already is. Fails
  // with SUPERSEDED if a call that began later has changed the name, except for an automatic name,
  // which the next Acquire puts right. Only a declaration replaces a declaration, and no source
  // replaces durable data.
  Result<DatasetPtr> Put(const ChangeNumber& number, const Change& change);

  // Takes another node's version, with its number unless the name has had that number here.
  Result<DatasetPtr> PutCopy(const Registration& copy);

  // Stores where a pinned dataset is to be loaded again after a restart.
  Status SetPinnedOn(const DatasetPtr& dataset, std::set<StoredPlacement> placements);

  Status Remove(const Dataset& dataset);

  // Lists a version that a reader has handed back among its name's earlier ones, if the name
  // exists. Returns the version, or an equal one that is listed already.
  VersionPtr AddEarlierVersion(const VersionPtr& version);

  // What a name with that sighting is charged.
  static uint64_t MetadataSize(const Sighting& sighting);

 private:
  struct Entry {
    DatasetPtr dataset;
    Quota::Charge charge;
  };
  struct Declared {
    std::set<std::string> tenants;
    std::string error = "its source is being opened.";
  };
  struct OpenChanges {
    size_t count = 0;
    uint64_t last_applied = 0;
  };
  using NameIndex = std::set<std::pair<std::string, std::string>>;  // Of a key and a name.

  ChangeNumber Begin(const std::string& name, uint64_t number) REQUIRES(mutex_);
  bool TryApply(const std::string& name, uint64_t number);
  void SetVersion(Dataset& dataset, const Version& wanted);
  Result<DatasetPtr> Commit(const DatasetPtr& old, Dataset dataset);
  void Replace(const std::string& name, Entry entry);
  std::vector<DatasetPtr> FindIn(const NameIndex& index, const std::string& key) const
      REQUIRES(mutex_);

  MetadataStore& store_;
  Quota& metadata_;

  mutable Mutex mutex_;
  std::map<std::string, Entry> entries_ GUARDED_BY(mutex_);
  NameIndex by_content_ GUARDED_BY(mutex_);
  NameIndex by_origin_ GUARDED_BY(mutex_);
  std::map<std::string, Declared> declared_ GUARDED_BY(mutex_);
  std::map<std::string, OpenChanges> open_changes_ GUARDED_BY(mutex_);
  uint64_t last_change_ GUARDED_BY(mutex_) = 0;
};

// The error of a call that would take a tenant's names and layouts past `metadata`'s limit.
Failure MetadataLimitReached(const Quota& metadata, uint64_t wanted);

}  // namespace resident::server

#pragma once

#include <map>
#include <set>
#include <string>

#include "server/base/keyed_mutex.h"
#include "server/base/thread_group.h"
#include "server/registry/name_watchers.h"
#include "server/registry/registry.h"
#include "server/service/node_state.h"
#include "server/store/blob_store.h"

namespace resident::server {

// Makes every change to one tenant's names, one at a time for each name, and sees to what follows
// from it: each name retains its current version's replicas, watchers are told, and a file
// that has lost its name is removed. Thread-safe.
class NameUpdater {
 public:
  NameUpdater(NodeState& node, const Tenant& tenant, Registry& registry, BlobStore& blobs,
              const Quota& metadata, ThreadGroup& background)
      : node_(node),
        tenant_(tenant),
        registry_(registry),
        blobs_(blobs),
        metadata_(metadata),
        background_(background) {}

  NameWatchers& watchers() { return watchers_; }

  // Registry documents the functions of this group. The second Put is for a call that begins now.
  void Restore(const Registration& registration);
  void SetDeclared(const Registry::DeclaredNames& names);
  Result<DatasetPtr> Put(const Registry::ChangeNumber& number, const Registry::Change& change);
  Result<DatasetPtr> Put(const Registry::Change& change);
  VersionPtr AddEarlierVersion(const VersionPtr& version);

  // Makes a name a copy of another node's version, or removes a copy if `copy` is null. Fails with
  // SUPERSEDED unless the name is still as in `seen`, which is null for a name that did not exist.
  Result<DatasetPtr> ReplaceCopy(const std::string& name, const DatasetPtr& seen,
                                 const Registration* copy);

  // Removes a name that the configuration file does not declare.
  Status Remove(const std::string& name);

  // Removes a name if the configuration file declared it.
  Status RemoveDeclared(const std::string& name);

  // Stores the places where the content's pinned names are to be loaded again after a restart.
  void NoteLoaded(const Content& content, const Placement& placement);
  void NoteEvicted(const Content& content, const Device* device, HandleKind kind);

  // Waits for a change of the name that is in progress.
  void AwaitChange(const std::string& name) { changing_.Lock(name); }

  // Keeps a content's replicas and its automatic names while a request loads and names it.
  Owned<RetentionRef> RetainForRequest(ContentPtr content);

  // Removes the content's automatic names if it has no replica and no cached file, and no request
  // is about to load one. Returns false if the store failed.
  bool RemoveUnusedNames(const std::string& content_id);

  // Does the same on a background thread, so that this tenant's disk delays nobody else.
  void RemoveUnusedNamesLater(const std::string& content_id);

  // Evicts idle data that has only automatic names until `bytes` more metadata fit, if it can.
  void MakeSpaceForMetadata(uint64_t bytes);

 private:
  Owned<KeyedMutex::Guard> BeginUpdate(const std::string& name);
  RetentionRef SwapRetention(const std::string& name);
  void EditPinnedOn(const Content& content,
                    const std::function<void(std::set<StoredPlacement>&)>& edit);
  void RemoveQueuedNames();

  NodeState& node_;
  const Tenant& tenant_;
  Registry& registry_;
  BlobStore& blobs_;
  const Quota& metadata_;
  ThreadGroup& background_;
  NameWatchers watchers_;
  KeyedMutex changing_;

  Mutex mutex_;
  std::map<std::string, RetentionRef> retentions_ GUARDED_BY(mutex_);  // By name.
  std::set<std::string> queued_contents_ GUARDED_BY(mutex_);
  bool is_removing_ GUARDED_BY(mutex_) = false;
};

}  // namespace resident::server

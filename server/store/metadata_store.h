#pragma once

#include <deque>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "server/base/keyed_mutex.h"
#include "server/model/registration.h"
#include "server/store/sqlite.h"

namespace resident::server {

// One tenant's catalog on disk. It holds no credentials. A change is durable when its call returns.
// The const methods answer from memory, and never wait for the disk or for a change. Thread-safe.
//
// Only the most recently removed names keep their rows. Older rows are folded into a version floor,
// which is the highest version that any of them had. Names of the automatic form come and go
// quickly, so they have a floor of their own, and other new names still start at version 1.
class MetadataStore {
 public:
  static constexpr size_t kAutomaticRemovalsKept = 256;
  static constexpr size_t kOtherRemovalsKept = 4096;
  static constexpr size_t kDamagedReplicasKept = 1024;

  // Opens or creates the catalog in `directory`, as OpenCatalogFile does.
  static Result<std::unique_ptr<MetadataStore>> Open(const std::string& directory);

  Result<std::vector<Registration>> ReadAll();
  Result<std::string> ReceiptKey();

  // The highest version that the name has had. For a name without a row it is the version floor.
  uint64_t LastVersion(const std::string& name) const;

  // The latest `when` with which the name was removed, or zero for a name without a row.
  Stamp LastRemoval(const std::string& name) const;

  Status Put(const Registration& registration);

  // Works on a full disk too.
  Status Remove(const std::string& name, Stamp when);

  // Raises LastRemoval, whether or not the name has ever existed, and removes nothing. Returns at
  // once if LastRemoval is that high already.
  Status NoteRemoval(const std::string& name, Stamp when);

  // Stores the digest of a content that was Put without one. Returns at once for other contents.
  Status PutDigest(const Content& content);

  // BlobStore adds a content's row before it creates the file, and removes the row after the file,
  // so a crash leaves no file without a row. RemoveContent spares a content that has a name.
  Status AddContent(const Content& content);
  Status RemoveContent(const std::string& content_id);

  // The ids of the contents that have a row and no name. Returns none while a failed change may yet
  // turn out to have named one.
  std::set<std::string> UnnamedContents() const;

  // Records that Verify found a replica or a part damaged, in case a reader hands it back.
  Status MarkDamaged(const std::string& replica_id);
  bool IsDamaged(const std::string& replica_id) const;

 private:
  // The parts of some rows that are also kept in memory.
  struct RowSummary;

  struct NameHistory {
    uint64_t version = 0;
    Stamp removed = 0;
    std::optional<std::list<std::string>::iterator> in_removed_names;
  };

  explicit MetadataStore(Database database) : database_(std::move(database)) {}

  Status Change(const std::string& name, const std::string& content_id,
                const std::function<Status()>& change, bool may_use_reserve = false);
  void Remember(RowSummary rows) REQUIRES(mutex_);
  Status FoldOldRemovals(const std::string& floor_name);

  KeyedMutex connection_;  // Callers take turns at database_. Its only key is the empty one.
  Database database_;

  mutable Mutex mutex_;
  std::map<std::string, NameHistory> names_ GUARDED_BY(mutex_);
  // For each version floor, the removed names that still have rows, oldest first.
  std::map<std::string, std::list<std::string>> removed_names_ GUARDED_BY(mutex_);
  std::set<std::string> unnamed_contents_ GUARDED_BY(mutex_);
  std::set<std::string> contents_without_digest_ GUARDED_BY(mutex_);
  std::deque<std::string> damaged_replicas_ GUARDED_BY(mutex_);  // Oldest first.
  bool in_doubt_ GUARDED_BY(mutex_) = false;                     // See Database::is_in_doubt.
};

}  // namespace resident::server

#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "common/handle_kind.h"
#include "server/model/content.h"
#include "server/model/registration.h"
#include "server/store/sqlite.h"

namespace resident::server {

// The catalog on disk, without secrets. A change is durable when its call returns. Thread-safe.
class MetadataStore {
 public:
  // As OpenCatalogFile.
  static Result<std::unique_ptr<MetadataStore>> Open(const std::string& directory);

  explicit MetadataStore(Database database) : database_(std::move(database)) {}

  Result<std::vector<Registration>> ReadAll();

  // The highest number that the name has ever had, or zero.
  Result<uint64_t> LastVersion(const std::string& name);

  // The latest `when` that it was removed with, or zero.
  Result<Stamp> LastRemoval(const std::string& name);

  Status Put(const Registration& registration);
  Status Remove(const std::string& name, Stamp when);

  // Raises LastRemoval, whether or not there has been such a name, and removes nothing.
  Status NoteRemoval(const std::string& name, Stamp when);

  // Stores the digest of a content that was Put before it had one.
  Status PutDigest(const Content& content);

  // A content with a file has a row from before the file is begun until it has been removed.
  Status Announce(const Content& content);
  Status Forget(const std::string& content_id);

  // The ids of such contents that have no name. It fails where that is not sure.
  Result<std::vector<std::string>> Unnamed();

  // The replicas that Verify found damaged, in case a reader hands one back.
  Status Condemn(const std::string& replica);
  Result<bool> IsCondemned(const std::string& replica);

  Result<std::string> ReceiptKey();

 private:
  Status WriteContent(const std::string& id, const std::string& layout);
  Status DeleteIfUnnamed(const std::string& content_id);
  Status WriteDigest(const Content& content);
  Status Change(const std::string& name, const std::function<Status()>& change);

  std::mutex mutex_;
  Database database_;
};

}  // namespace resident::server

#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "common/handle_kind.h"
#include "server/catalog/sqlite.h"
#include "server/catalog/version.h"
#include "server/loader/inspection.h"

namespace resident::server {

// As in resident.v1.Dataset.
struct DatasetOptions {
  HandleKind handle_kind = HandleKind::kUnspecified;
  bool pinned = false;
  bool automatic = false;
  bool declared = false;
  bool durable = false;
  int32_t priority = 0;

  bool operator==(const DatasetOptions&) const = default;
};

// What is known of a name, and outlasts the server.
struct Registration {
  std::shared_ptr<const Version> version;  // The current one.
  Sighting sighting;                       // The files that last held it.
  DatasetOptions options;

  // A client loaded it, so the server can load it again only if it is durable.
  bool has_no_source() const { return sighting.source.location.shown.empty(); }

  bool operator==(const Registration&) const = default;
};

// The catalog on disk, without secrets. A change is durable when its call returns. Thread-safe.
class Store {
 public:
  // Opens or creates the catalog in `directory`, and keeps other servers out of it.
  static Result<std::unique_ptr<Store>> Open(const std::string& directory);

  explicit Store(Database database) : database_(std::move(database)) {}

  Result<std::vector<Registration>> ReadAll();

  // The highest number that the name has ever had, or zero.
  Result<uint64_t> LastVersion(const std::string& name);

  Status Put(const Registration& registration);
  Status Remove(const std::string& name);

  // Stores the digest of a content that was Put before it had one.
  Status PutDigest(const Content& content);

 private:
  Status WriteDigest(const Content& content);
  Status Change(const std::string& name, const std::function<Status()>& change);

  std::mutex mutex_;
  Database database_;
};

}  // namespace resident::server

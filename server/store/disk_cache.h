#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/base/keyed_mutex.h"
#include "server/base/quota.h"
#include "server/device/device.h"
#include "server/model/content.h"
#include "server/sources/file.h"

namespace resident::server {

// The files of a BlobStore that may be dropped at any time. Each is charged to its tenant's quota
// and to the limit that all tenants share. A tenant's least recently used files make way for its
// own new ones, and never for another tenant's. Thread-safe.
class DiskCache {
 public:
  struct Options {
    Quota limit{0};

    // It is told the id of each content whose file has made way, with no Mutex held.
    std::function<void(const std::string&)> on_evicted = [](const std::string&) {};
  };

  DiskCache(std::string state_directory, Quota tenant_quota, Options options)
      : state_directory_(std::move(state_directory)),
        tenant_quota_(std::move(tenant_quota)),
        options_(std::move(options)) {}

  // Takes over an earlier server's files, as far as they have a name and fit, and removes the rest.
  void Restore(const std::function<bool(const std::string&)>& has_name);

  bool Contains(const std::string& content_id) const;

  // Opens a content's file, which counts as a use. Returns null if there is none.
  FilePtr Open(const Content& content);

  // Writes a content's file from `read`, unless it has one or there is no space. A content without
  // a digest gets one, and other bytes than the digest's fail with SOURCE_CHANGED. One call may run
  // at a time.
  Status Add(Content& content, const DeviceBuffer::Reader& read);

  // Removes a content's file, and ends an Add of it.
  void Remove(const std::string& content_id);

  // The ids of the contents that have a file, from the least recently used.
  std::vector<std::string> List() const;

  // Removes the least recently used file. Returns its content's id, or nothing if there is no file.
  std::optional<std::string> EvictOldest();

  // Charges durable data to the tenant's quota, and evicts files if that makes it fit.
  std::optional<Quota::Charge> ChargeDurable(uint64_t size);

  // The sum of this tenant's files' sizes, including one that is being written.
  uint64_t bytes() const { return own_.used(); }

  // The limit that all tenants share.
  const Quota& limit() const { return options_.limit; }

 private:
  struct Entry {
    std::vector<Quota::Charge> charges;
    std::filesystem::file_time_type last_used;  // It is the file's time too, for the next server.
    std::optional<CancellationSource> writing;
  };

  std::optional<Entry> Reserve(uint64_t size);
  uint64_t Shortfall(uint64_t size) const;
  Status Write(Content& content, const DeviceBuffer::Reader& read, const CancellationToken& token);

  const std::string state_directory_;
  Quota tenant_quota_;
  Options options_;
  Quota own_{UINT64_MAX};
  KeyedMutex busy_files_;  // By content id. Locked while a file gets or loses its name.
  mutable Mutex mutex_;
  std::map<std::string, Entry> entries_ GUARDED_BY(mutex_);  // By content id.
};

}  // namespace resident::server

#pragma once

#include <array>
#include <map>
#include <string>

#include "server/base/quota.h"
#include "server/device/device.h"
#include "server/model/tenant.h"
#include "server/sources/file.h"
#include "server/store/disk_cache.h"
#include "server/store/metadata_store.h"

namespace resident::server {

// The bytes of one tenant's durable datasets, and its part of the disk cache. Each content is a
// file in the state directory, laid out as its replicas are. MetadataStore has the names, layouts
// and digests. Thread-safe.
class BlobStore {
 public:
  // `chosen` says that the user named the state directory, and so means to keep it.
  BlobStore(MetadataStore& store, const Tenant& tenant, std::string state_directory, bool chosen,
            DiskCache::Options cache = {});

  DiskCache& cache() { return cache_; }
  const DiskCache& cache() const { return cache_; }

  // Fails with STATE_NOT_DURABLE if the files would not outlast the server.
  Status CheckDurable() const;

  // Writes a content's file to disk, and gives the content its digest. Destroying the result
  // removes the file, unless the content has a name by then. Fails with STATE_FAILED, before it
  // writes, if the file would exceed the quota.
  Result<Owned<std::string>> Write(Content& content, const DeviceBuffer& memory);

  Result<FilePtr> Open(const Content& content) const;

  // Removes the files that the catalog knows to have no name, and costs nothing if there are none.
  // The next call retries what fails. It touches no other file, so that an outdated catalog
  // destroys nothing.
  void RemoveUnnamed();

  // The sum of the durable files' sizes, including the files that are being written.
  uint64_t stored_bytes() const { return durable_.used(); }

  // The limit on durable and cached files together, or zero for none. Without a state_quota, a
  // tenant gets half of the file system's size, and the operator has no limit.
  uint64_t quota() const { return quota_.limit() == UINT64_MAX ? 0 : quota_.limit(); }

 private:
  void Charge(const std::string& content_id, Quota::Charge charge);

  MetadataStore& store_;
  const std::string state_directory_;
  const bool chosen_;
  Quota quota_;
  Quota durable_{UINT64_MAX};
  DiskCache cache_;
  KeyedMutex busy_files_;  // By content id. Locked while a file is written and named, or removed.
  Mutex mutex_;
  std::map<std::string, std::array<Quota::Charge, 2>> charges_
      GUARDED_BY(mutex_);  // By content id.
};

}  // namespace resident::server

#pragma once

#include <string>

#include "server/base/serial_queue.h"
#include "server/registry/dataset.h"

namespace resident::server {

class TenantService;

// Copies one tenant's data from its replicas down to the host cache and the disk cache, in the
// background. It copies only what is slow or impossible to get again: downloads, other nodes' data,
// and what a client wrote. No eviction waits for a copy, which ends if its replica goes.
// Thread-safe.
class CacheWriter {
 public:
  CacheWriter(TenantService& service, ThreadGroup& background);

  // Call it when a content has gained a replica or a name.
  void Consider(const std::string& content_id);

 private:
  DatasetPtr FindCacheable(const std::string& content_id) const;
  void CopyToHostCache(const std::string& content_id);
  void CopyToDisk(const std::string& content_id);

  TenantService& service_;
  SerialQueue to_host_cache_;
  SerialQueue to_disk_;
};

}  // namespace resident::server

#pragma once

#include <functional>
#include <string>
#include <vector>

#include "server/cluster/peers.h"
#include "server/service/tenant_service.h"

namespace resident::server {

// Answers other nodes' questions about one tenant's data. peers.proto gives the contracts.
// Thread-safe.
class PeerExporter {
 public:
  // A sink may swap the bytes for a string that can be reused.
  using Sink = std::function<Status(std::string& bytes)>;

  struct Range {
    uint64_t offset = 0;
    uint64_t size = 0;
    bool from_origin = false;  // Read the content's origin if it is not resident.
  };

  // `token` is that of the other node's call.
  PeerExporter(TenantService& service, CancellationToken token)
      : service_(service), token_(std::move(token)) {}

  Holding Locate(const PeerQuery& query) const;

  Result<Description> Describe(const std::string& name, const std::string& content_id,
                               bool with_digest) const;

  // It holds no reference to the replica, and no memory while `sink` waits. So a local request that
  // needs the memory gets it, and the read fails.
  Status Read(const std::string& name, const std::string& content_id, Range range,
              const Sink& sink) const;

 private:
  std::vector<DatasetPtr> Candidates(const PeerQuery& query) const;
  Result<DatasetPtr> Find(const std::string& name, const std::string& content_id) const;
  Status Send(const Dataset& dataset, Range range, const Sink& sink) const;
  Status SendFromOrigin(const Dataset& dataset, const Range& range, const Sink& sink) const;
  Status ComputeDigest(const Dataset& dataset) const;

  TenantService& service_;
  const CancellationToken token_;
};

}  // namespace resident::server

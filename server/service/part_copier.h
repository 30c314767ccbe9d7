#pragma once

#include <span>
#include <vector>

#include "server/service/load_request.h"
#include "server/service/tenant_service.h"

namespace resident::server {

// Gives a loading replica parts that exist already. It uses an equal part if the replica's device
// has one, and otherwise has the GPU copy the part from or to the host cache. So replicas that
// share a part in one of those places share it in the other too, and keep their arrangement. The
// parts are held until the replica gets its memory or the copier is destroyed. Not thread-safe.
class PartCopier {
 public:
  // The arguments must outlive it.
  PartCopier(TenantService& service, const ReplicaRef& loading, RequestState& request,
             CancellationToken token)
      : service_(service), loading_(loading), request_(request), token_(std::move(token)) {}
  PartCopier(const PartCopier&) = delete;
  ~PartCopier() { Release(); }

  // Returns a part on the replica's device for each of the `wanted`, which need no buffers. If
  // one of them is gone it copies nothing, and gives those that are missing no buffer.
  Result<std::vector<Part>> Obtain(std::span<const Part> wanted);

  // Gives up the parts that Obtain has returned.
  void Release();

  // Loads the whole replica in this way, and checks it against the content's digest. Fails with
  // SOURCE_NOT_FOUND if there is nothing to copy, and with SOURCE_CHANGED if the copy is damaged.
  Result<Composition> CopyReplica(const LoadRequest& load);

 private:
  ReplicaRef ChooseSource(const LoadRequest& load) const;
  Status CopyPart(const Part& source, Evictor::Allocation& allocation);
  Status Check(const LoadRequest& load, const Composition& copy, const std::string& source_id);

  TenantService& service_;
  ReplicaTable& replicas_ = service_.node.replicas;
  const ReplicaRef& loading_;
  const Placement placement_ = loading_.View().spec.placement;
  RequestState& request_;
  const CancellationToken token_;
  bool is_holding_ = false;
  Digest hashes_;  // Those of the first blocks of the part that a GPU has copied last.
};

}  // namespace resident::server

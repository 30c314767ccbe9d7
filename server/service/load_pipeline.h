#pragma once

#include "server/service/load_request.h"
#include "server/service/source_selector.h"
#include "server/service/tenant_service.h"

namespace resident::server {

// Makes one replica resident. Of simultaneous requests for it, the first loads it and the others
// share the outcome and lend the load their urgency. Each waits for memory only until its own
// deadline. The load runs on the first caller's thread, or in the background for an early reader.
class LoadPipeline {
 public:
  LoadPipeline(TenantService& service, const LoadRequest& load, RequestState& request)
      : service_(service), load_(load), request_(request) {}

  // Returns a reference to the replica once it is resident or, for an early reader, has its memory.
  Result<ReplicaRef> Run();

 private:
  Status Load();
  Result<bool> CopyFromParts();
  Status LoadFromSource();
  Status LoadPlainly(SourceSelector& sources);
  Result<Evictor::Allocation> AllocateToRearrange(SourceSelector& sources);
  Result<Evictor::Allocation> Allocate();
  Result<bool> JoinOrBegin();
  void LoadAndCommit();
  void LoadInBackground(const std::vector<std::string>& first_tensors) const;
  Result<Digest> Copy(SourceSelector& sources, Upload& upload);
  Status Verify(const Digest& digest) const;
  Status StoreDigest() const;
  Failure ExplainToAll(const Error& cause) const;
  Error ExplainToCaller(const Error& cause) const;

  TenantService& service_;
  const LoadRequest& load_;
  RequestState& request_;
  ReplicaRef replica_;
  OpenedSourcePtr source_;  // The source that is being read, once one has been chosen.
};

}  // namespace resident::server

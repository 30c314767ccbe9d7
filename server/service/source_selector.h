#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "server/cluster/peer_search.h"
#include "server/loader/byte_source.h"
#include "server/service/load_request.h"
#include "server/service/tenant_service.h"

namespace resident::server {

// Fails unless the load has an origin. The server keeps that of a name's current version only.
Status CheckHasOrigin(const LoadRequest& load);

// Chooses where one load's bytes come from, and where next if that fails. A replica on another
// device comes first, then the disk cache, and then:
//
//   for this node's own files:  the files, and then a peer's memory;
//   for this node's own URL:    a peer's memory, and then the URL;
//   for another node's data:    a peer's memory, then its origin as this node sees it, and then its
//                               origin through the node that owns it.
//
// Not thread-safe. The arguments must outlive it.
class SourceSelector {
 public:
  SourceSelector(TenantService& service, const LoadRequest& load, RequestState& request);

  // Opens the first source that can supply the bytes now. When none is left, it fails as this
  // node's own origin did, or else with SOURCE_UNAVAILABLE.
  Result<OpenedSourcePtr> OpenNext();

  // The source that was opened last.
  ByteSource& current() const { return *current_; }

  // The digest that the bytes must have. It is null for the first read of this node's own origin.
  const Digest* expected_digest() const { return expected_.digest(); }

 private:
  class Origin;
  class Peer;

  void AddOriginAndPeers(TenantService& service, RequestState& request);

  const LoadRequest& load_;
  const bool is_own_;  // The origin was named on this node, and so is trusted without a digest.
  ExpectedBytes expected_;
  std::optional<PeerSearch> search_;
  std::optional<Error> origin_failure_;
  std::vector<std::unique_ptr<ByteSource>> sources_;
  ByteSource* current_ = nullptr;
};

}  // namespace resident::server

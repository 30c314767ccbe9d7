// One ReadRequest to another node, whose bytes are read in order.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "server/rpc/peer/peer_directory.h"

namespace resident::server {

// Destroying it ends the request. Not thread-safe.
class PeerTransfer {
 public:
  virtual ~PeerTransfer() = default;

  // Fails with TOO_MANY_REQUESTS if the node is busy, or else with SOURCE_UNAVAILABLE.
  virtual Status Read(std::span<std::byte> bytes) = 0;
};

// The data streams to one node that are between two requests. Thread-safe.
class IdleStreams {
 public:
  // Returns null if there is none that the other end is sure to have kept.
  std::unique_ptr<DataStream> Take();
  void Add(std::unique_ptr<DataStream> stream);

 private:
  Mutex mutex_;
  std::vector<std::pair<Time, std::unique_ptr<DataStream>>> streams_ GUARDED_BY(mutex_);
};

// `peer` and `idle` must outlive the result.
Result<std::unique_ptr<PeerTransfer>> StartStreamTransfer(PeerConnection& peer, IdleStreams& idle,
                                                          const wire::ReadRequest& request,
                                                          const CancellationToken& stop);

// For a node of the first release, which has no data streams.
std::unique_ptr<PeerTransfer> StartGrpcTransfer(PeerConnection& peer,
                                                const wire::ReadRequest& request,
                                                const CancellationToken& stop);

// Converts a failed call to TOO_MANY_REQUESTS if the peer is busy, or else to SOURCE_UNAVAILABLE.
Failure PeerFailure(const grpc::Status& status);

}  // namespace resident::server

#pragma once

#include "server/rpc/peer/peer_directory.h"
#include "server/sources/file.h"

namespace resident::server {

// Returns a file of the bytes that Peer.Read sends for `whole`. `peer` is null if the node has left
// the cluster, and then every read fails.
FilePtr OpenPeerFile(std::shared_ptr<PeerConnection> peer, const std::string& node,
                     wire::ReadRequest whole, CancellationToken stop);

// Converts a failed call to TOO_MANY_REQUESTS if the peer is busy, or else to SOURCE_UNAVAILABLE.
Failure PeerFailure(const grpc::Status& status);
Failure PeerHasLeft();

}  // namespace resident::server

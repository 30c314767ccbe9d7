#pragma once

#include <stop_token>

#include "server/rpc/peer/peer_directory.h"
#include "server/sources/file.h"

namespace resident::server {

// The bytes that Peer.Read gives for `whole`. A null `link` is to a node that has left.
FilePtr OpenPeerFile(std::shared_ptr<Link> link, const std::string& node, wire::ReadRequest whole,
                     std::stop_token stop);

// A failed call to a peer: TOO_MANY_REQUESTS if it said so, and otherwise SOURCE_UNAVAILABLE.
Failure PeerFailure(const grpc::Status& status);
Failure PeerHasLeft();

}  // namespace resident::server

#pragma once

#include "server/cluster/peers.h"
#include "server/rpc/peer/peer_directory.h"
#include "server/sources/file.h"

namespace resident::server {

// Returns a file of the bytes that Peer.Read sends for `whole`.
FilePtr OpenPeerFile(std::shared_ptr<PeerConnection> peer, const Holding& holding,
                     wire::ReadRequest whole, CancellationToken stop);

}  // namespace resident::server

// Unix sockets, and descriptors passed over them. Every descriptor is closed on exec, and no call
// raises SIGPIPE.
#pragma once

#include <string>
#include <string_view>

#include "common/error.h"
#include "common/fd.h"

namespace resident {

// `type` is SOCK_STREAM or SOCK_SEQPACKET.
Result<Fd> NewSocket(int type);

// Fails with SERVER_UNAVAILABLE or NOT_PERMITTED. The message is the text for errno.
Status Connect(int socket, const std::string& path, Deadline deadline);

Status Listen(int socket, const std::string& path);

// Returns whether the socket at `path` is missing or stale. Returns false for a server that is slow
// to answer or that this user may not reach.
bool NobodyListens(const std::string& path);

inline constexpr size_t kMaxPacketSize = 64 << 10;

struct Packet {
  std::string bytes;     // Empty if the packet exceeded kMaxPacketSize.
  Fd passed;             // The descriptor that came with the packet, if any.
  bool dropped = false;  // True if a descriptor was sent but this process could not accept it.
};

// Sends a packet with a copy of `passed`, if that is a descriptor.
Status SendPacket(int socket, std::string_view bytes, int passed = -1);

// Blocks until the next packet arrives. Fails with SERVER_UNAVAILABLE if the peer has disconnected.
Result<Packet> ReceivePacket(int socket);

}  // namespace resident

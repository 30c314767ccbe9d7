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

// Fails with SERVER_UNAVAILABLE or NOT_PERMITTED, and the system's words for why.
Status Connect(int socket, const std::string& path, Deadline deadline);

Status Listen(int socket, const std::string& path);

// Whether there is no socket at `path`, or a stale one. That is not so of a server that is slow to
// answer or that this user may not reach.
bool NobodyListens(const std::string& path);

inline constexpr size_t kMaxPacketSize = 64 << 10;

struct Packet {
  std::string bytes;     // Empty if there were too many.
  Fd passed;             // None, unless one came with it.
  bool dropped = false;  // One came, and this process had no room for it.
};

// Sends a packet with a copy of `passed`, if that is a descriptor.
Status SendPacket(int socket, std::string_view bytes, int passed = -1);

// Blocks for the next packet. Fails with SERVER_UNAVAILABLE when the peer has gone.
Result<Packet> ReceivePacket(int socket);

}  // namespace resident

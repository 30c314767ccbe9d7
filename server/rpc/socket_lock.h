#pragma once

#include "common/fd.h"
#include "common/socket_path.h"

namespace resident::server {

// The sole right to listen on a socket path. The kernel takes it from a server that is killed.
class SocketLock {
 public:
  // Fails if a server answers there, and waits for one that is starting, stopping or dying. Removes
  // the sockets that a dead one left.
  static Result<SocketLock> Take(const SocketPath& socket);

  SocketLock(SocketLock&&) = default;

  // Removes the sockets. The lock file stays, because another server may be waiting on it.
  ~SocketLock();

  const SocketPath& socket() const { return socket_; }

 private:
  SocketLock(SocketPath socket, Fd file) : socket_(std::move(socket)), file_(std::move(file)) {}

  SocketPath socket_;
  Fd file_;
};

}  // namespace resident::server

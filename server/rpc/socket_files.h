// The files of a server's Unix sockets: their lock, their permissions and their removal.
#pragma once

#include <string>

#include "common/fd.h"
#include "common/owned.h"
#include "common/socket_path.h"
#include "server/config/tenants.h"

namespace resident::server {

// A socket's path. Destroying it removes the socket, unless another file has taken the path.
// Destroy it while the socket is still open, because a closed socket's inode number can be reused.
using SocketFile = Owned<std::string>;

// The exclusive right to listen on a socket path. The kernel releases it if the server is killed.
// The lock file is never removed, because another server may be waiting on it.
//
// If something deletes the lock file, as logind and tmpfiles do, a second server can start on the
// same path. The first server must then leave the second one's sockets alone, but gRPC unlinks the
// path that it bound when it shuts down. So sockets are bound at a temporary path and then renamed.
class SocketLock {
 public:
  // Fails if a server answers on the path, and waits for one that is starting, stopping or dying.
  // Removes the sockets that a dead server left.
  static Result<SocketLock> Take(const SocketPath& socket);

  const SocketPath& socket() const { return socket_; }

  // Returns the path at which to bind a socket. No other running server uses the same path.
  const std::string& temporary_path() const { return temporary_path_.get(); }

  // Sets the permissions of the socket at the temporary path, and then renames it to `path`.
  Result<SocketFile> Publish(const std::string& path, const Permissions& permissions) const;

 private:
  SocketPath socket_;
  Fd file_;
  Owned<std::string> temporary_path_;  // Removes a socket that was never published.
};

// Creates the directory of a tenant's socket if it is missing. Fails if anyone but the server and
// root could replace the socket.
Status PrepareSocketDirectory(const std::string& socket);

}  // namespace resident::server

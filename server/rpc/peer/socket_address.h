#pragma once

#include <netdb.h>
#include <sys/socket.h>

#include <string>
#include <vector>

#include "common/fd.h"

namespace resident::server {

// An address and port of TCP.
struct SocketAddress {
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }

  // The socket does not block.
  Fd NewSocket() const {
    return Fd(socket(storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  }

  // As a numeric HOST:PORT.
  std::string ToText() const;

  sockaddr_storage storage{};
  socklen_t size = 0;
};

// Returns at least one address for a HOST:PORT. `flags` are for getaddrinfo.
Result<std::vector<SocketAddress>> ResolveAddress(const std::string& address, int flags = 0);

}  // namespace resident::server

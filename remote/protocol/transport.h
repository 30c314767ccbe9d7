#pragma once

#include <sys/socket.h>

#include <cerrno>
#include <optional>
#include <span>
#include <string_view>

#include "common/fd.h"

namespace resident::remote {

// Names the relay's socket, for the libraries in a remote program.
inline constexpr const char* kRelayVariable = "RESIDENT_INTERNAL_RELAY";

// A stream socket that never blocks. Subclasses add TLS. Not thread-safe.
class Transport {
 public:
  explicit Transport(Fd socket) : socket_(std::move(socket)) {}
  virtual ~Transport() = default;

  int socket() const { return socket_.get(); }

  // These return how many bytes they moved, which is zero if they would block, or nullopt if the
  // connection has ended. Poll the socket for reading only after Read has returned zero. After
  // Write has returned zero, the next Write must begin with the same bytes.
  virtual std::optional<size_t> Read(std::span<char> space) {
    return Moved(recv(socket(), space.data(), space.size(), MSG_DONTWAIT));
  }
  virtual std::optional<size_t> Write(std::string_view bytes) {
    return Moved(send(socket(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL));
  }

 private:
  static std::optional<size_t> Moved(ssize_t count) {
    if (count > 0) return count;
    return count < 0 && errno == EAGAIN ? std::optional<size_t>(0) : std::nullopt;
  }

  Fd socket_;
};

}  // namespace resident::remote

#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "client/process.h"
#include "common/error.h"
#include "common/fd.h"
#include "common/owned.h"

struct nghttp2_session;

namespace resident::client {

// Receives one serialized response. Returning a failure cancels the call.
using OnMessage = std::function<Status(std::string_view)>;

// A gRPC connection that makes one call at a time, on the caller's thread. The gRPC C++ library
// cannot be used in users' processes: it starts threads, hangs after a fork, and clashes with the
// copies inside PyTorch and grpcio. Not thread-safe.
class Channel {
 public:
  static Result<std::unique_ptr<Channel>> Open(const std::string& path, Deadline deadline);

  // Makes a unary or server-streaming call. `method` is a method of resident.v1.Residency, or has
  // the form "Service/Method".
  Status Call(std::string_view method, std::string_view request, Deadline deadline,
              const OnMessage& on_message);

  // False once a call has ended without a status from the server, or the server has disconnected.
  bool usable() const { return usable_ && !HungUp(socket_.get()); }

 private:
  struct CallState;

  explicit Channel(ProcessFd socket) : socket_(std::move(socket)) {}

  Status Submit(std::string_view method, CallState& call);
  Status Flush(Deadline deadline);
  Status Receive(Deadline deadline);

  ProcessFd socket_;
  Owned<nghttp2_session*> http_;
  bool usable_ = true;
};

}  // namespace resident::client

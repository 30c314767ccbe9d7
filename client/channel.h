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

// Takes one serialized response. A failure cancels the call.
using OnMessage = std::function<Status(std::string_view)>;

// A gRPC connection that makes one call at a time on its caller's thread. gRPC C++ cannot be used
// in other people's processes: it starts threads, hangs after a fork, and clashes with the copies
// inside PyTorch and grpcio. Not thread-safe.
class Channel {
 public:
  static Result<std::unique_ptr<Channel>> Open(const std::string& path, Deadline deadline);

  // Calls a unary or server-streaming method of resident.v1.Residency, or "Service/Method".
  Status Call(std::string_view method, std::string_view request, Deadline deadline,
              const OnMessage& on_message);

  // False once a call has ended without the server's verdict, or the server has hung up.
  bool usable() const { return usable_ && !HungUp(socket_.get()); }

 private:
  struct Exchange;

  explicit Channel(ProcessFd socket) : socket_(std::move(socket)) {}

  Status Submit(std::string_view method, Exchange& exchange);
  Status Flush(Deadline deadline);
  Status Receive(Deadline deadline);

  ProcessFd socket_;
  Owned<nghttp2_session*> http_;
  bool usable_ = true;
};

}  // namespace resident::client

#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "client/channel.h"
#include "client/process.h"
#include "common/socket_path.h"

namespace resident::client {

// A process's connections to one run of one server: the lifeline of its leases, and as many gRPC
// channels as it makes calls at once. Thread-safe.
class Session {
 public:
  // The session that this process already has with that server, or a new one.
  static Result<std::shared_ptr<Session>> Get(const SocketPath& socket);

  // False once the server has gone, and in a forked child.
  bool alive() const;

  const std::string& lifeline() const { return lifeline_; }

  Status Stream(std::string_view method, std::string_view request, Deadline deadline,
                const OnMessage& on_message);

  // A unary call, from serialized request to serialized response.
  Result<std::string> Call(std::string_view method, std::string_view request, Deadline deadline);

  Result<ProcessFd> Redeem(std::string_view ticket, Deadline deadline);

 private:
  Session(SocketPath socket, ProcessFd handles, std::string lifeline)
      : socket_(std::move(socket)), handles_(std::move(handles)), lifeline_(std::move(lifeline)) {}

  static Result<std::shared_ptr<Session>> Open(const SocketPath& socket);
  Result<std::unique_ptr<Channel>> TakeChannel(Deadline deadline);

  const SocketPath socket_;
  const ProcessFd handles_;
  const std::string lifeline_;
  std::mutex redeem_mutex_;
  std::vector<std::unique_ptr<Channel>> idle_;  // Under LockProcess.
};

}  // namespace resident::client

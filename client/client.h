#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "client/session.h"

namespace resident::client {

// A client of whichever server listens on a socket. It survives server restarts and forks.
// Thread-safe.
class Client {
 public:
  // `server_program` is started if `socket` is the default socket and no server listens on it.
  Client(SocketPath socket, std::string server_program)
      : socket_(std::move(socket)), server_program_(std::move(server_program)) {}

  const SocketPath& socket() const { return socket_; }
  const std::string& server_program() const { return server_program_; }

  // Connects if possible. Succeeds if a server is running, or has run there and may come back.
  Status CheckReachable();

  // Returns a session. Waits while the server is down, as resident.h describes.
  Result<std::shared_ptr<Session>> Connect(Deadline deadline);

  // Runs `attempt` with a session, and again with a new session whenever the server stops during
  // the attempt. `max_restarts` ends the loop for a call that itself crashes every server.
  template <typename Attempt>
  std::invoke_result_t<Attempt, const std::shared_ptr<Session>&> Retry(Deadline deadline,
                                                                       const Attempt& attempt,
                                                                       int max_restarts = 16) {
    for (RetryPolicy policy{max_restarts};;) {
      ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, Connect(deadline));
      auto result = attempt(session);
      if (result) return result;
      RETURN_IF_ERROR(policy.OnFailure(result.error(), *session, deadline));
    }
  }

  // Makes a unary call through Retry.
  Result<std::string> Call(std::string_view method, std::string_view request, Deadline deadline);

 private:
  struct RetryPolicy {
    // Succeeds, possibly after a pause, if the call should be tried again. Otherwise returns
    // `error`.
    Status OnFailure(const Error& error, const Session& session, Deadline deadline);

    int restarts_left;
    Deadline hang_up_deadline = kNoDeadline;
  };

  Result<std::shared_ptr<Session>> TryToConnect();
  bool MayComeBack(const Error& error) const;

  const SocketPath socket_;
  const std::string server_program_;
  std::shared_ptr<Session> session_;  // Keeps the connections open. Guarded by LockProcess.
};

}  // namespace resident::client

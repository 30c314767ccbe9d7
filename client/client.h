#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "client/session.h"

namespace resident::client {

// The way to whichever server is at a socket: across restarts, and across forks. Thread-safe.
class Client {
 public:
  // `server_program` is started if `socket` is the default one and nobody listens there.
  Client(SocketPath socket, std::string server_program)
      : socket_(std::move(socket)), server_program_(std::move(server_program)) {}

  const SocketPath& socket() const { return socket_; }

  Result<std::shared_ptr<Session>> Connect();

  // Runs `attempt` with a session, and once more with a new one if the server went away meanwhile,
  // as a self-started one does when it is idle.
  template <typename Attempt>
  std::invoke_result_t<Attempt, const std::shared_ptr<Session>&> Retry(const Attempt& attempt) {
    ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, Connect());
    auto result = attempt(session);
    if (result || !(result.error().Is(kServerUnavailable) || !session->alive())) return result;
    return Connect().and_then(attempt);
  }

  // A unary call, with that retry.
  Result<std::string> Call(std::string_view method, std::string_view request, Deadline deadline);

 private:
  const SocketPath socket_;
  const std::string server_program_;
  std::shared_ptr<Session> session_;  // Keeps the connections open. Under LockProcess.
};

}  // namespace resident::client

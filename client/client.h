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
  const std::string& server_program() const { return server_program_; }

  // Connects if it can. It fails unless a server is there, or has been and so may be back.
  Status Greet();

  // Waits while the server is down, as resident.h describes.
  Result<std::shared_ptr<Session>> Connect(Deadline deadline);

  // Runs `attempt` with a session, and again with a new one whenever the server goes meanwhile.
  // `max_restarts` is for the call that is itself the death of each server.
  template <typename Attempt>
  std::invoke_result_t<Attempt, const std::shared_ptr<Session>&> Retry(Deadline deadline,
                                                                       const Attempt& attempt,
                                                                       int max_restarts = 16) {
    for (Setbacks setbacks{max_restarts};;) {
      ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, Connect(deadline));
      auto result = attempt(session);
      if (result) return result;
      RETURN_IF_ERROR(setbacks.Bear(result.error(), *session, deadline));
    }
  }

  // A unary call, with that retry.
  Result<std::string> Call(std::string_view method, std::string_view request, Deadline deadline);

 private:
  struct Setbacks {
    // Succeeds if the call is worth another try.
    Status Bear(const Error& error, const Session& session, Deadline deadline);

    int restarts_left;
    Deadline doubt_ends = kNoDeadline;
  };

  Result<std::shared_ptr<Session>> TryToConnect();
  bool MayComeBack(const Error& error) const;

  const SocketPath socket_;
  const std::string server_program_;
  std::shared_ptr<Session> session_;  // Keeps the connections open. Under LockProcess.
};

}  // namespace resident::client

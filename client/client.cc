#include "client/client.h"

#include "client/self_start.h"

namespace resident::client {

Result<std::shared_ptr<Session>> Client::Connect() {
  Result<std::shared_ptr<Session>> session = Session::Get(socket_);
  if (!session && socket_.is_default && session.error().Is(kServerUnavailable)) {
    session = StartServer(socket_, server_program_);
  }
  const auto lock = LockProcess();
  session_ = session.value_or(nullptr);
  return session;
}

Result<std::string> Client::Call(std::string_view method, std::string_view request,
                                 Deadline deadline) {
  return Retry([&](const std::shared_ptr<Session>& session) {
    return session->Call(method, request, deadline);
  });
}

}  // namespace resident::client

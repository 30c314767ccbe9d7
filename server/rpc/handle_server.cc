#include "server/rpc/handle_server.h"

#include <sys/socket.h>

#include "common/unix_socket.h"
#include "resident/v1/handles.pb.h"

namespace resident::server {

Result<std::unique_ptr<HandleServer>> HandleServer::Start(Replicas& replicas,
                                                          const std::string& path) {
  ASSIGN_OR_RETURN(Fd listener, NewSocket(SOCK_SEQPACKET));
  RETURN_IF_ERROR(Listen(listener.get(), path));
  return std::make_unique<HandleServer>(replicas, std::move(listener));
}

HandleServer::HandleServer(Replicas& replicas, Fd listener)
    : replicas_(replicas),
      listener_(std::move(listener)),
      acceptor_([this](const std::stop_token& stop) { Accept(stop); }) {}

HandleServer::~HandleServer() {
  acceptor_.request_stop();
  shutdown(listener_.get(), SHUT_RDWR);
  acceptor_.join();
  std::unique_lock lock(mutex_);
  for (const Fd& connection : connections_) shutdown(connection.get(), SHUT_RDWR);
  closed_.wait(lock, [this] { return connections_.empty(); });
}

void HandleServer::Accept(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    Fd accepted(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!accepted) {  // Out of descriptors, most likely.
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      continue;
    }
    const std::scoped_lock lock(mutex_);
    const auto connection = connections_.insert(connections_.end(), std::move(accepted));
    try {
      std::thread([this, connection] {
        std::ignore = Converse(connection->get());  // It ends when the client has gone.
        const std::scoped_lock closing(mutex_);
        connections_.erase(connection);
        closed_.notify_all();
      }).detach();
    } catch (const std::system_error&) {  // Out of threads. The others are still served.
      connections_.erase(connection);
    }
  }
}

Status HandleServer::Converse(int connection) {
  const Replicas::Lifeline lifeline = replicas_.OpenLifeline();
  v1::Greeting greeting;
  greeting.set_lifeline(lifeline.get().text);
  RETURN_IF_ERROR(SendPacket(connection, greeting.SerializeAsString()));
  for (;;) {
    ASSIGN_OR_RETURN(const Packet packet, ReceivePacket(connection));
    RETURN_IF_ERROR(Answer(connection, lifeline.get(), packet.bytes));
  }
}

Status HandleServer::Answer(int connection, const LifelineId& lifeline, const std::string& packet) {
  v1::HandleRequest request;
  v1::HandleResponse response;
  Result<std::shared_ptr<const Segment>> segment =
      Fail(kInvalidArgument, "the packet is no HandleRequest that this server knows.");
  if (request.ParseFromString(packet) && request.has_redeem()) {
    response.set_ticket(request.redeem().ticket());
    segment = replicas_.Redeem({request.redeem().ticket()}, lifeline);
  }
  if (segment)
    return SendPacket(connection, response.SerializeAsString(), (*segment)->descriptor.get());

  response.mutable_error()->set_code(std::to_underlying(segment.error().code));
  response.mutable_error()->set_reason(segment.error().reason);
  response.mutable_error()->set_message(segment.error().message);
  return SendPacket(connection, response.SerializeAsString());
}

}  // namespace resident::server

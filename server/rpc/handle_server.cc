#include "server/rpc/handle_server.h"

#include <sys/socket.h>

#include "common/unix_socket.h"
#include "resident/v1/handles.pb.h"
#include "server/rpc/messages.h"
#include "server/rpc/pages.h"

namespace resident::server {

Result<std::unique_ptr<HandleServer>> HandleServer::Start(Catalog& catalog, const std::string& path,
                                                          CallListener on_call) {
  ASSIGN_OR_RETURN(Fd listener, NewSocket(SOCK_SEQPACKET));
  RETURN_IF_ERROR(Listen(listener.get(), path));
  return std::make_unique<HandleServer>(catalog, path, std::move(listener), std::move(on_call));
}

HandleServer::HandleServer(Catalog& catalog, std::string path, Fd listener, CallListener on_call)
    : catalog_(catalog),
      path_(std::move(path)),
      listener_(std::move(listener)),
      on_call_(std::move(on_call)),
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
  const Replicas::Lifeline lifeline = catalog_.replicas().OpenLifeline();
  v1::Greeting greeting;
  greeting.set_lifeline(lifeline.get().text);
  RETURN_IF_ERROR(SendPacket(connection, greeting.SerializeAsString()));
  for (;;) {
    ASSIGN_OR_RETURN(const Packet packet, ReceivePacket(connection));
    RETURN_IF_ERROR(Answer(connection, lifeline.get(), packet.bytes));
  }
}

Status HandleServer::Answer(int connection, const LifelineId& lifeline, const std::string& packet) {
  const Time begun = std::chrono::steady_clock::now();
  v1::HandleRequest request;
  if (!request.ParseFromString(packet)) request.Clear();
  Result<Reply> reply;
  if (request.has_redeem()) {
    reply = Redeem({request.redeem().ticket()}, lifeline);
  } else if (request.has_acquire()) {
    reply = Acquire(request.acquire(), lifeline);
  } else if (request.has_abandon()) {
    catalog_.replicas().Abandon(request.abandon().request_id(), lifeline);
    if (request.abandon().silent()) return {};
  } else {
    reply = Fail(kInvalidArgument, "the packet is no HandleRequest that this server knows.");
  }
  v1::HandleResponse response;
  response.set_id(request.id());
  if (reply) {
    response.set_acquired(std::move(reply->acquired));
  } else {
    response.mutable_error()->set_code(std::to_underlying(reply.error().code));
    response.mutable_error()->set_reason(reply.error().reason);
    response.mutable_error()->set_message(reply.error().message);
  }
  const int passed = reply && reply->segment ? reply->segment->descriptor.get() : -1;
  Status sent = SendPacket(connection, response.SerializeAsString(), passed);

  // A shortcut that fails is followed by the RPC, which counts in its place.
  if (request.has_acquire() && reply) {
    on_call_("Acquire", std::chrono::steady_clock::now() - begun, {});
  }
  return sent;
}

Result<HandleServer::Reply> HandleServer::Redeem(const Ticket& ticket, const LifelineId& lifeline) {
  ASSIGN_OR_RETURN(auto segment, catalog_.replicas().Redeem(ticket, lifeline));
  return Reply{std::move(segment)};
}

Result<HandleServer::Reply> HandleServer::Acquire(const std::string& serialized,
                                                  const LifelineId& lifeline) {
  v1::AcquireRequest request;
  if (!request.ParseFromString(serialized) || request.has_source() ||
      request.hints().private_bytes() > 0) {
    return Fail(kInvalidArgument,
                "the handle socket takes an AcquireRequest with a name and no private_bytes.");
  }
  ASSIGN_OR_RETURN(AcquireCommand command, FromMessage(request));
  command.terms.lifeline = lifeline;
  command.may_wait = false;  // This thread must stay free to notice the client's death.
  ASSIGN_OR_RETURN(const Grant grant, catalog_.Acquire(command));

  constexpr size_t kRoom = kMaxPacketSize - 32;  // The rest is for the HandleResponse around it.
  Reply reply{
      .acquired =
          ToAcquireResponse(grant, path_, request.with_digest(), kRoom).SerializeAsString()};
  if (reply.acquired.size() > kRoom) {
    catalog_.replicas().Release(grant.id);
    return Fail(kReplyTooLarge, "the segments and the digest do not fit a packet. Use the RPC.");
  }
  if (grant.placement.kind != HandleKind::kCudaIpc && !grant.segments.empty()) {
    ASSIGN_OR_RETURN(reply.segment,
                     catalog_.replicas().Redeem({grant.segments[0].handle}, lifeline));
  }
  return reply;
}

}  // namespace resident::server

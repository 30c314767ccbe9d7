#include "server/rpc/handles/handle_connection.h"

#include "common/unix_socket.h"
#include "resident/v1/handles.pb.h"
#include "server/rpc/messages.h"
#include "server/rpc/pagination.h"
#include "server/service/hand_back.h"

namespace resident::server {
namespace {

v1::HandleError ToHandleError(const Error& error) {
  v1::HandleError message;
  message.set_code(std::to_underlying(error.code));
  message.set_reason(error.reason);
  message.set_message(Printable(error.message, kMaxErrorSize));
  return message;
}

class HandleConnection {
 public:
  HandleConnection(const ServiceContext& server, const std::string& path, int connection)
      : server_(server), service_(server.service), path_(path), connection_(connection) {}

  Status Run() {
    v1::Greeting greeting;
    greeting.set_lifeline(lifeline_.get().text);
    greeting.set_self_started(server_.self_started);
    RETURN_IF_ERROR(SendPacket(connection_, greeting.SerializeAsString()));
    for (;;) {
      ASSIGN_OR_RETURN(Packet packet, ReceivePacket(connection_));
      RETURN_IF_ERROR(Answer(std::move(packet)));
    }
  }

 private:
  struct Reply {
    std::shared_ptr<const Segment> segment;  // If set, its descriptor is sent with the reply.
    std::string acquired;
  };

  Status Answer(Packet packet) {
    const Time begun = Now();
    v1::HandleRequest request;
    if (!request.ParseFromString(packet.bytes)) request.Clear();
    Result<Reply> reply = Dispatch(request, std::move(packet));
    if (request.abandon().silent()) return {};

    v1::HandleResponse response;
    response.set_id(request.id());
    if (reply) {
      response.set_acquired(std::move(reply->acquired));
    } else {
      *response.mutable_error() = ToHandleError(reply.error());
    }
    const int passed = reply && reply->segment ? reply->segment->descriptor.get() : -1;
    Status sent = SendPacket(connection_, response.SerializeAsString(), passed);

    // If an Acquire fails here, the client repeats it over gRPC, and it is counted there.
    if ((request.has_acquire() && reply) || request.has_hand_back()) {
      server_.RecordCall(request.has_acquire() ? "Acquire" : "HandBack", Now() - begun,
                         reply.transform([](const Reply&) {}));
    }
    return sent;
  }

  Result<Reply> Dispatch(const v1::HandleRequest& request, Packet packet) {
    if (request.has_redeem()) return Redeem(request.redeem().ticket());
    if (request.has_acquire()) return Acquire(request.acquire());
    if (request.has_abandon()) {
      service_.node.leases.Abandon(request.abandon().request_id(), lifeline_.get());
      return {};
    }
    if (!request.has_hand_back()) {
      return Fail(kInvalidArgument,
                  "the packet is not a HandleRequest that this server knows, or has more than ",
                  ByteSize(kMaxPacketSize), ".");
    }
    if (packet.dropped && !packet.passed) return OutOfDescriptors();
    RETURN_IF_ERROR(hand_backs_.Receive(request.hand_back().receipt(),
                                        request.hand_back().segment(), std::move(packet.passed)));
    return {};
  }

  Result<Reply> Redeem(const std::string& ticket) {
    ASSIGN_OR_RETURN(auto segment,
                     service_.node.leases.Redeem(service_.OwnId<Ticket>(ticket), lifeline_.get()));
    return Reply{std::move(segment)};
  }

  Result<Reply> Acquire(const std::string& serialized) {
    v1::AcquireRequest request;
    if (!request.ParseFromString(serialized) || request.has_source() ||
        request.hints().private_bytes() > 0) {
      return Fail(kInvalidArgument,
                  "the handle socket takes an AcquireRequest with no source and no private_bytes.");
    }
    ASSIGN_OR_RETURN(AcquireCommand command, FromMessage(request));
    command.terms.lifeline = lifeline_.get().text;
    // This thread must stay free to notice the client's death.
    command.query.may_wait = command.query.may_block = false;
    ASSIGN_OR_RETURN(const Grant grant, server::Acquire(service_, command));

    constexpr size_t kMaxSize =
        kMaxPacketSize - 32;  // Leaves space for the HandleResponse's fields.
    std::string acquired =
        ToAcquireResponse(grant, server_.tenants.signer(), path_, request, kMaxSize)
            .SerializeAsString();
    if (acquired.size() > kMaxSize) {
      service_.node.leases.Release(grant.id);
      return Fail(kReplyTooLarge, "the segments and the digest do not fit a packet. Use the RPC.");
    }
    const bool has_ticket = grant.placement.kind != HandleKind::kCudaIpc && !grant.segments.empty();
    ASSIGN_OR_RETURN(Reply reply, has_ticket ? Redeem(grant.segments[0].handle) : Reply());
    reply.acquired = std::move(acquired);
    return reply;
  }

  const ServiceContext& server_;
  TenantService& service_;
  const std::string& path_;
  const int connection_;
  const Lifeline lifeline_ = service_.node.leases.OpenLifeline(service_.tenant.name);
  HandBackReceiver hand_backs_{service_, server_.tenants.signer(), lifeline_.get()};
};

}  // namespace

void ServeConnection(const ServiceContext& server, const std::string& path, int connection) {
  std::ignore = HandleConnection(server, path, connection).Run();
}

void RefuseConnection(const ServiceContext& server, int connection, const Failure& failure) {
  v1::Greeting greeting;
  *greeting.mutable_error() = ToHandleError(failure.error());
  std::ignore = SendPacket(connection, greeting.SerializeAsString());
  server.RecordCall("Connect", {}, failure);
}

Failure OutOfDescriptors() {
  return Fail(kTooManyRequests, "the server has no file descriptor left. Raise its `ulimit -Hn`.");
}

}  // namespace resident::server

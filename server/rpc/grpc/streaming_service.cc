#include "resident/v1/streaming.grpc.pb.h"
#include "server/rpc/grpc/services.h"
#include "server/rpc/messages.h"
#include "server/rpc/pagination.h"
#include "server/service/acquire_streaming.h"

namespace resident::server {
namespace {

Result<AcquireCommand> StreamingCommand(const v1::AcquireRequest& request) {
  ASSIGN_OR_RETURN(AcquireCommand command, FromMessage(request));
  if (!command.terms.lifeline) {
    return Fail(kInvalidArgument, "an early or paged acquire needs a lifeline.");
  }
  if (command.key.empty() && !command.publish && command.query.may_wait && !request.with_digest() &&
      command.query.kind != HandleKind::kCudaIpc && command.query.lease.empty() &&
      !command.query.gpu_bytes) {
    return command;
  }
  return Fail(kInvalidArgument,
              "an early or paged acquire takes no key, publish, no_wait, digest, lease_id, "
              "gpu_bytes or cuda-ipc.");
}

class StreamingService final : public v1::Streaming::Service {
 public:
  StreamingService(const ServiceContext& server, std::string handle_socket)
      : server_(server), handle_socket_(std::move(handle_socket)) {}

  grpc::Status AcquireEarly(grpc::ServerContext* context, const v1::AcquireEarlyRequest* request,
                            v1::AcquireEarlyResponse* response) override {
    return AnswerCall(
        server_, context, __func__, calls_, [&](const CancellationToken& token) -> Status {
          ASSIGN_OR_RETURN(AcquireCommand command, StreamingCommand(request->acquire()));
          command.query.early.emplace(request->first().begin(), request->first().end());
          ASSIGN_OR_RETURN(const StreamingGrant granted, AcquireInto(*response, command, token));
          response->mutable_order()->Assign(granted.order.begin(), granted.order.end());
          return {};
        });
  }

  grpc::Status AcquirePaged(grpc::ServerContext* context, const v1::AcquirePagedRequest* request,
                            v1::AcquirePagedResponse* response) override {
    return AnswerCall(
        server_, context, __func__, calls_, [&](const CancellationToken& token) -> Status {
          ASSIGN_OR_RETURN(AcquireCommand command, StreamingCommand(request->acquire()));
          command.query.paged = request->cache_bytes();
          command.query.may_spill = request->may_spill();
          ASSIGN_OR_RETURN(const StreamingGrant granted, AcquireInto(*response, command, token));
          response->set_table_offset(granted.table_offset);
          return {};
        });
  }

 private:
  // Fills in the fields that both responses have.
  Result<StreamingGrant> AcquireInto(auto& response, const AcquireCommand& command,
                                     const CancellationToken& token) const {
    ASSIGN_OR_RETURN(StreamingGrant granted,
                     AcquireStreaming(server_.service, server_.tenants.signer(), command, token));
    response.set_board(granted.board.text);
    *response.mutable_acquired() =
        ToAcquireResponse(granted.grant, server_.tenants.signer(), handle_socket_);
    return granted;
  }

  const ServiceContext server_;
  const std::string handle_socket_;
  ConcurrencyLimiter calls_{server_.service.tenant.max_connections, "waiting call"};
};

}  // namespace

std::unique_ptr<grpc::Service> NewStreamingService(const ServiceContext& server,
                                                   std::string handle_socket) {
  return std::make_unique<StreamingService>(server, std::move(handle_socket));
}

}  // namespace resident::server

#include "server/rpc/streaming_service.h"

#include "resident/v1/streaming.grpc.pb.h"
#include "server/paging/board_poller.h"
#include "server/rpc/answer.h"
#include "server/rpc/messages.h"
#include "server/rpc/pages.h"

namespace resident::server {
namespace {

constexpr uint32_t kMaxBoards = 256;

Result<AcquireCommand> StreamingCommand(const v1::AcquireRequest& request) {
  ASSIGN_OR_RETURN(AcquireCommand command, FromMessage(request));
  if (!command.terms.lifeline) {
    return Fail(kInvalidArgument, "an early or paged acquire needs a lifeline.");
  }
  if (command.key.empty() && !command.publish && command.may_wait && !request.with_digest() &&
      command.kind != HandleKind::kCudaIpc) {
    return command;
  }
  return Fail(kInvalidArgument,
              "an early or paged acquire takes no key, publish, no_wait, digest or cuda-ipc.");
}

class StreamingService final : public v1::Streaming::Service {
 public:
  StreamingService(const Subject& subject, std::string handle_socket)
      : subject_(subject), handle_socket_(std::move(handle_socket)) {}

  grpc::Status AcquireEarly(grpc::ServerContext* context, const v1::AcquireEarlyRequest* request,
                            v1::AcquireEarlyResponse* response) override {
    const auto seat = [&](const Grant& grant, const Replicas::Leased& leased) {
      response->mutable_order()->Assign(leased.early->order().begin(), leased.early->order().end());
      return poller_.AddForLoad(leased.early, grant.version->content->layout().size,
                                grant.receipt ? subject_.notary.Sign(*grant.receipt) : "");
    };
    return AnswerCall(subject_, context, __func__, calls_, [&]() -> Status {
      ASSIGN_OR_RETURN(AcquireCommand command, StreamingCommand(request->acquire()));
      command.early.emplace(request->first().begin(), request->first().end());
      return Lend(context, command, *response, seat);
    });
  }

  grpc::Status AcquirePaged(grpc::ServerContext* context, const v1::AcquirePagedRequest* request,
                            v1::AcquirePagedResponse* response) override {
    const auto seat = [&](const Grant&, const Replicas::Leased& leased) {
      response->set_table_offset(leased.memory->pager()->shape().table_offset());
      return poller_.AddForPages({leased.memory, leased.memory->pager()});
    };
    return AnswerCall(subject_, context, __func__, calls_, [&]() -> Status {
      ASSIGN_OR_RETURN(AcquireCommand command, StreamingCommand(request->acquire()));
      command.paged = request->cache_bytes();
      return Lend(context, command, *response, seat);
    });
  }

 private:
  // It lasts as long as its lease, which may be longer than the service does.
  struct Seat {
    std::shared_ptr<Gate> gate;
    Gate::Pass pass;
    std::shared_ptr<const Segment> usher;
  };

  Status Lend(grpc::ServerContext* context, const AcquireCommand& command, auto& response,
              const auto& usher_for) {
    Replicas& replicas = subject_.catalog.replicas();
    const auto seat = std::make_shared<Seat>(boards_);
    ASSIGN_OR_RETURN(seat->pass, boards_->Enter());
    ASSIGN_OR_RETURN(const Grant grant, subject_.catalog.Acquire(command, PatienceOf(context)));
    const auto equip = [&](const Replicas::Leased& leased) -> Result<Ticket> {
      if (grant.loader || grant.placement.kind == HandleKind::kCudaIpc ||
          command.paged.has_value() != (grant.placement.cache_bytes > 0)) {
        return Fail(kInvalidArgument, "the request_id was used for another kind of acquire.");
      }
      if (command.paged || !grant.complete) RETURN_IF_ERROR(leased.memory->Restrict());
      ASSIGN_OR_RETURN(seat->usher, usher_for(grant, leased));
      return replicas.Attach(grant.id, std::shared_ptr<const Segment>(seat, seat->usher.get()));
    };
    const Result<Ticket> ticket = replicas.Find(grant.id).and_then(equip);
    if (!ticket) {
      replicas.Release(grant.id);
      return Failure(ticket.error());
    }
    response.set_board(ticket->text);
    *response.mutable_acquired() =
        ToAcquireResponse(grant, subject_.notary, handle_socket_, /*with_digest=*/false);
    return {};
  }

  const Subject subject_;
  const std::string handle_socket_;
  BoardPoller poller_;
  Gate calls_{subject_.catalog.tenant().max_connections, "waiting call"};
  const std::shared_ptr<Gate> boards_ = std::make_shared<Gate>(kMaxBoards, "early or paged lease");
};

}  // namespace

std::unique_ptr<grpc::Service> NewStreamingService(const Subject& subject,
                                                   std::string handle_socket) {
  return std::make_unique<StreamingService>(subject, std::move(handle_socket));
}

}  // namespace resident::server

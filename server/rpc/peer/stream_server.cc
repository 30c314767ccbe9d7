#include "server/rpc/peer/stream_server.h"

#include "server/rpc/messages.h"

namespace resident::server {
namespace {

// A stream is closed when its caller has neither read nor asked anything for this long.
constexpr std::chrono::seconds kIdleStreamTimeout{5};

}  // namespace

void StreamServer::Serve(Fd socket) {
  Result<ConcurrencyLimiter::Permit> permit = limiter_.Enter();
  if (!permit) return;
  std::ignore =
      threads_.Start([this, socket = std::move(socket), permit = std::move(permit)]() mutable {
        std::ignore = Converse(std::move(socket));  // The caller logs the failures of its reads.
      });
}

Status StreamServer::Converse(Fd socket) const try {
  ASSIGN_OR_RETURN(Owned<SSL*> session, tls_->NewSession());
  DataStream stream(std::move(socket), std::move(session));
  const std::stop_callback on_close(closing_.token(), [&] { stream.Interrupt(); });
  RETURN_IF_ERROR(stream.Accept());
  stream.set_on_silence([](Duration silence) { return silence < kIdleStreamTimeout; });
  for (;;) {
    ASSIGN_OR_RETURN(const std::string message, stream.ReadSmallFrame());
    peers::v1::ReadRequest request;
    if (!request.ParseFromString(message))
      return Fail(kInvalidArgument, "the request cannot be read");

    Status sent;
    const Status read = read_(request, closing_.token(), [&](std::string& bytes) {
      return sent = stream.WriteFrame(bytes).and_then([&] { return stream.Flush(); });
    });
    RETURN_IF_ERROR(sent);
    peers::v1::ReadOutcome outcome;
    if (!read) {
      outcome.set_reason(read.error().reason);
      outcome.set_message(Printable(read.error().message, kMaxErrorSize));
    }
    RETURN_IF_ERROR(stream.WriteFrame(""));
    RETURN_IF_ERROR(stream.WriteFrame(outcome.SerializeAsString()));
    RETURN_IF_ERROR(stream.Flush());
  }
} catch (const std::exception& exception) {
  return Fail(kSystemFailed, exception.what());
}

}  // namespace resident::server

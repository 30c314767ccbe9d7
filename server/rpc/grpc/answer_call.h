// What the handlers of calls that may block have in common.
#pragma once

#include "server/rpc/grpc/cancellation_watcher.h"
#include "server/rpc/grpc/streams.h"
#include "server/rpc/service_context.h"

namespace resident::server {

// Runs `handler` if the limiter admits the call, and reports the outcome. A handler that may wait
// takes a token, which is cancelled when the caller leaves.
grpc::Status AnswerCall(const ServiceContext& server, grpc::ServerContext* context,
                        const char* method, ConcurrencyLimiter& limiter, const auto& handler) {
  const Time begun = Now();
  const Status status = limiter.Enter().and_then([&](const ConcurrencyLimiter::Permit&) {
    if constexpr (std::invocable<decltype(handler)>) {
      return handler();
    } else {
      return handler(server.cancellations.Watch(*context).get());
    }
  });
  server.on_call(method, Now() - begun, status);
  return ToGrpc(*context, status);
}

}  // namespace resident::server

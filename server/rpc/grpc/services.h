// The gRPC services of resident.v1, and the code that their handlers share.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/rpc/grpc/cancellation_watcher.h"
#include "server/rpc/grpc/streams.h"
#include "server/rpc/service_context.h"

namespace resident::server {

// Returns resident.v1.Residency. Without a handle socket, as over TCP, it gives out no handles.
std::unique_ptr<grpc::Service> NewResidencyService(const ServiceContext& server,
                                                   std::optional<std::string> handle_socket);

// Returns resident.v1.Streaming.
std::unique_ptr<grpc::Service> NewStreamingService(const ServiceContext& server,
                                                   std::string handle_socket);

// Runs `handler` if the limiter admits the call, and records the outcome. A handler that may wait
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
  server.RecordCall(method, Now() - begun, status);
  return ToGrpc(*context, status);
}

}  // namespace resident::server

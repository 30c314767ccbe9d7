// What the handlers of calls that may block have in common.
#pragma once

#include "server/rpc/streams.h"
#include "server/rpc/subject.h"

namespace resident::server {

inline Patience PatienceOf(grpc::ServerContext* context) {
  return [context] { return !context->IsCancelled(); };
}

// Runs `handler` if the gate lets it in, and has the call counted.
grpc::Status AnswerCall(const Subject& subject, grpc::ServerContext* context, const char* method,
                        Gate& gate, const auto& handler) {
  const Time begun = std::chrono::steady_clock::now();
  const Status status = gate.Enter().and_then([&](const Gate::Pass&) { return handler(); });
  subject.on_call(method, std::chrono::steady_clock::now() - begun, status);
  return ToGrpc(*context, status);
}

}  // namespace resident::server

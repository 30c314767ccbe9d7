#pragma once

#include <grpcpp/grpcpp.h>

#include <memory>
#include <string>

#include "server/rpc/service_context.h"

namespace resident::server {

// resident.v1.Streaming.
std::unique_ptr<grpc::Service> NewStreamingService(const ServiceContext& server,
                                                   std::string handle_socket);

}  // namespace resident::server

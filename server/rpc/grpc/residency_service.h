#pragma once

#include <grpcpp/grpcpp.h>

#include <memory>
#include <optional>
#include <string>

#include "server/rpc/service_context.h"

namespace resident::server {

// resident.v1.Residency. Without a handle socket, as over TCP, it hands out no handles.
std::unique_ptr<grpc::Service> NewService(const ServiceContext& server,
                                          std::optional<std::string> handle_socket);

}  // namespace resident::server

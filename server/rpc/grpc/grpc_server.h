#pragma once

#include <memory>

#include "common/socket_path.h"
#include "server/config/tenants.h"
#include "server/rpc/service_context.h"

namespace resident::server {

// Serves the services of resident.v1, health and reflection at one address until it is destroyed,
// which cancels the calls in progress and waits for their handlers.
class GrpcServer {
 public:
  static Result<std::unique_ptr<GrpcServer>> Start(const ServiceContext& server,
                                                   const SocketPath& socket);
  static Result<std::unique_ptr<GrpcServer>> Start(const ServiceContext& server,
                                                   const TcpAddress& tcp);

  virtual ~GrpcServer() = default;

  virtual int port() const = 0;
};

}  // namespace resident::server

#pragma once

#include <memory>

#include "server/config/tenants.h"
#include "server/rpc/grpc/grpc_server.h"
#include "server/rpc/handles/handle_server.h"
#include "server/rpc/socket_lock.h"

namespace resident::server {

// Where one tenant, or the operator, reaches the server: the two sockets, and TCP if it has that.
class Endpoint {
 public:
  // The operator's lock is taken before the state is touched, and so comes ready.
  static Result<std::unique_ptr<Endpoint>> Open(const ServiceContext& server,
                                                const SocketLock& lock,
                                                const Permissions& permissions);
  static Result<std::unique_ptr<Endpoint>> Open(const ServiceContext& server,
                                                const TenantDeclaration& declared);

 private:
  Status Listen(const ServiceContext& server, const SocketPath& socket,
                const Permissions& permissions);

  std::optional<SocketLock> lock_;
  std::unique_ptr<GrpcServer> tcp_;
  std::unique_ptr<GrpcServer> grpc_;
  std::unique_ptr<HandleServer> handles_;
};

}  // namespace resident::server

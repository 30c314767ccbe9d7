#pragma once

#include <optional>

#include "server/rpc/grpc/grpc_server.h"
#include "server/rpc/handles/handle_server.h"
#include "server/rpc/socket_files.h"

namespace resident::server {

// The gRPC socket, the handle socket and the optional TCP port of one tenant or of the operator.
// It serves them until it is destroyed.
class Endpoint {
 public:
  // Listens on the two sockets of `lock`, which must outlive the endpoint. The caller holds the
  // operator's lock, because that lock must be taken before the state directory is opened.
  Status Listen(const ServiceContext& server, const SocketLock& lock,
                const Permissions& permissions);

  // Takes the lock of the tenant's socket, and listens on all that the tenant declares.
  Status ListenForTenant(const ServiceContext& server, const TenantDeclaration& declared);

 private:
  // Each socket file is removed before its server closes the connections. Otherwise readers would
  // conclude that the server has died.
  SocketLock tenant_lock_;
  GrpcServer tcp_;
  GrpcServer grpc_;
  SocketFile grpc_file_;
  std::optional<HandleServer> handles_;
  SocketFile handles_file_;
};

}  // namespace resident::server

#include "server/rpc/endpoint.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cstdio>

#include "common/unix_socket.h"
#include "server/rpc/permissions.h"
#include "server/telemetry/log.h"

namespace resident::server {

Result<std::unique_ptr<Endpoint>> Endpoint::Open(const ServiceContext& server,
                                                 const SocketLock& lock,
                                                 const Permissions& permissions) {
  auto endpoint = std::make_unique<Endpoint>();
  RETURN_IF_ERROR(endpoint->Listen(server, lock.socket(), permissions));
  return endpoint;
}

Result<std::unique_ptr<Endpoint>> Endpoint::Open(const ServiceContext& server,
                                                 const TenantDeclaration& declared) {
  const SocketPath socket{declared.socket};
  auto endpoint = std::make_unique<Endpoint>();
  RETURN_IF_ERROR(PrepareDirectoryOf(socket.grpc));
  ASSIGN_OR_RETURN(SocketLock lock, SocketLock::Take(socket));
  endpoint->lock_.emplace(std::move(lock));
  if (declared.tcp) {
    ASSIGN_OR_RETURN(endpoint->tcp_, GrpcServer::Start(server, *declared.tcp));
  }
  RETURN_IF_ERROR(endpoint->Listen(server, socket, declared.permissions));

  const uint64_t port = endpoint->tcp_ ? endpoint->tcp_->port() : 0;
  LogFor(declared.tenant.name, Level::kInfo, "listening",
         Cat("listening at ", Quote(socket.grpc), port ? Cat(" and on port ", port) : ""),
         {{"socket", socket.grpc}, {"tcp_port", port}});
  return endpoint;
}

// The handle socket comes last, and only once it has its permissions: a client takes its greeting
// to mean that the server answers, and a refusal as final.
Status Endpoint::Listen(const ServiceContext& server, const SocketPath& socket,
                        const Permissions& permissions) {
  ASSIGN_OR_RETURN(grpc_, GrpcServer::Start(server, socket));
  RETURN_IF_ERROR(SetPermissions(socket.grpc, permissions));
  ASSIGN_OR_RETURN(Fd listener, NewSocket(SOCK_SEQPACKET | SOCK_NONBLOCK));
  RETURN_IF_ERROR(resident::Listen(listener.get(), socket.pending()));
  RETURN_IF_ERROR(SetPermissions(socket.pending(), permissions));
  if (std::rename(socket.pending().c_str(), socket.handles().c_str()) != 0) {
    return SystemFailure(Cat("renaming ", Quote(socket.pending())));
  }
  handles_ = std::make_unique<HandleServer>(server, socket.handles(), std::move(listener));
  return {};
}

}  // namespace resident::server

#include "server/rpc/endpoint.h"

#include <sys/socket.h>

#include "common/unix_socket.h"
#include "server/telemetry/log.h"

namespace resident::server {

// The handle socket appears last, and only once it has its permissions. A client takes its greeting
// to mean that the server is ready, and does not try again after "permission denied".
Status Endpoint::Listen(const ServiceContext& server, const SocketLock& lock,
                        const Permissions& permissions) {
  const SocketPath& socket = lock.socket();
  RETURN_IF_ERROR(grpc_.ListenOnSocket(server, socket, lock.temporary_path()));
  ASSIGN_OR_RETURN(grpc_file_, lock.Publish(socket.grpc, permissions));

  ASSIGN_OR_RETURN(Fd listener, NewSocket(SOCK_SEQPACKET | SOCK_NONBLOCK));
  RETURN_IF_ERROR(resident::Listen(listener.get(), lock.temporary_path()));
  handles_.emplace(server, socket.handles(), std::move(listener));
  ASSIGN_OR_RETURN(handles_file_, lock.Publish(socket.handles(), permissions));
  return {};
}

Status Endpoint::ListenForTenant(const ServiceContext& server, const TenantDeclaration& declared) {
  RETURN_IF_ERROR(PrepareSocketDirectory(declared.socket));
  ASSIGN_OR_RETURN(tenant_lock_, SocketLock::Take({declared.socket}));
  if (declared.tcp) RETURN_IF_ERROR(tcp_.ListenOnTcp(server, *declared.tcp));
  RETURN_IF_ERROR(Listen(server, tenant_lock_, declared.permissions));

  const uint64_t port = tcp_.port();
  Log(Level::kInfo, "listening",
      Cat("listening at ", Quote(declared.socket), port ? Cat(" and on port ", port) : ""),
      {{"socket", declared.socket}, {"tcp_port", port}}, declared.tenant.name);
  return {};
}

}  // namespace resident::server

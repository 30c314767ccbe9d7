#pragma once

#include <grpcpp/grpcpp.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/socket_path.h"
#include "server/rpc/service_context.h"

namespace resident::server {

// Serves the services of resident.v1, health and reflection at one address. Call one of the Listen
// functions once.
class GrpcServer {
 public:
  // Cancels the calls in progress, and waits for their handlers.
  ~GrpcServer();

  // Binds `temporary_path`, which the caller then renames to the path of `socket`.
  Status ListenOnSocket(const ServiceContext& server, const SocketPath& socket,
                        const std::string& temporary_path);

  Status ListenOnTcp(const ServiceContext& server, const TcpAddress& tcp);

  // Returns the TCP port, or 0 before ListenOnTcp.
  int port() const { return port_; }

 private:
  // Returns false if gRPC cannot listen at `address`.
  bool Start(const ServiceContext& server, const std::optional<std::string>& handle_socket,
             const std::string& address, std::shared_ptr<grpc::ServerCredentials> credentials);

  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::unique_ptr<grpc::Server> server_;
  int port_ = 0;
};

}  // namespace resident::server

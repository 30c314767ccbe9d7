#include "server/rpc/grpc/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>

#include <climits>

#include "resident/v1/residency.grpc.pb.h"
#include "resident/v1/streaming.grpc.pb.h"
#include "server/rpc/grpc/residency_service.h"
#include "server/rpc/grpc/streaming_service.h"
#include "server/rpc/pem.h"

namespace resident::server {
namespace {

using Credentials = std::shared_ptr<grpc::ServerCredentials>;

constexpr int kMaxRequestSize = 64 << 20;  // Allocate lists every tensor.
constexpr int kChannelsAProcess = 4;       // As many as libresident keeps.
constexpr int kHandshakeMilliseconds = 10'000;

struct RunningServer final : GrpcServer {
  ~RunningServer() override {
    // Time for replies that are on their way, such as Stop's.
    if (server) server->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(100));
  }

  int port() const override { return chosen_port; }

  std::vector<std::unique_ptr<grpc::Service>> services;
  std::unique_ptr<grpc::Server> server;
  int chosen_port = 0;
};

// Null if it cannot listen there.
std::unique_ptr<GrpcServer> Launch(const ServiceContext& server,
                                   const std::optional<std::string>& handle_socket,
                                   const std::string& address, const Credentials& credentials) {
  auto running = std::make_unique<RunningServer>();
  const Tenant& tenant = server.service.tenant;
  running->services.push_back(NewService(server, handle_socket));
  if (handle_socket) running->services.push_back(NewStreamingService(server, *handle_socket));
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();

  grpc::ServerBuilder builder;
  for (const auto& service : running->services) builder.RegisterService(service.get());
  builder.SetMaxReceiveMessageSize(kMaxRequestSize);
  builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS,
                             static_cast<int>(tenant.max_connections) * kChannelsAProcess);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);  // Or two tenants could share a port.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  // libresident does not answer pings while it is idle.
  if (address.starts_with("unix:")) builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX);
  // With fewer spare threads, gRPC would start one on the way to a handler.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 8);
  builder.AddListeningPort(address, credentials, &running->chosen_port);
  running->server = builder.BuildAndStart();
  if (!running->server) return nullptr;
  auto& health = *running->server->GetHealthCheckService();
  health.SetServingStatus(v1::Residency::service_full_name(), true);
  if (handle_socket) health.SetServingStatus(v1::Streaming::service_full_name(), true);
  return running;
}

// gRPC reads an address as a URI.
std::string AddressOf(const std::string& path) {
  std::string address = "unix:";
  for (const char c : path) address += c == '/' ? "/" : "%" + Hex({&c, 1});
  return address;
}

Result<Credentials> CredentialsFor(const TcpAddress& tcp) {
  if (!tcp.has_tls()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  auto& own = options.pem_key_cert_pairs.emplace_back();
  ASSIGN_OR_RETURN(own.cert_chain, ReadPem(tcp.certificate));
  ASSIGN_OR_RETURN(own.private_key, ReadPem(tcp.key));
  ASSIGN_OR_RETURN(options.pem_root_certs, ReadPem(tcp.client_ca));
  return grpc::SslServerCredentials(options);
}

}  // namespace

Result<std::unique_ptr<GrpcServer>> GrpcServer::Start(const ServiceContext& server,
                                                      const SocketPath& socket) {
  auto running =
      Launch(server, socket.handles(), AddressOf(socket.grpc), grpc::InsecureServerCredentials());
  if (running) return running;
  return Fail(kSystemFailed, "cannot listen on ", Quote(socket.grpc), ".");
}

Result<std::unique_ptr<GrpcServer>> GrpcServer::Start(const ServiceContext& server,
                                                      const TcpAddress& tcp) {
  ASSIGN_OR_RETURN(const Credentials credentials, CredentialsFor(tcp));
  auto running = Launch(server, std::nullopt, tcp.address, credentials);
  if (running) return running;
  return Fail(
      kSystemFailed, "cannot listen on ", Quote(tcp.address),
      ". Give one of this machine's addresses and a free port",
      tcp.has_tls() ? ", and a key without a password that belongs to the certificate." : ".");
}

}  // namespace resident::server

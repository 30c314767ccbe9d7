#include "server/rpc/grpc/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>

#include <climits>

#include "resident/v1/residency.grpc.pb.h"
#include "resident/v1/streaming.grpc.pb.h"
#include "server/rpc/grpc/services.h"
#include "server/rpc/pem.h"

namespace resident::server {
namespace {

constexpr int kMaxRequestSize = 64 << 20;  // An Allocate request lists every tensor.
constexpr int kChannelsPerProcess = 4;     // libresident keeps this many open.
constexpr int kHandshakeMilliseconds = 10'000;

// gRPC parses an address as a URI, so the path must be percent-encoded.
std::string UnixSocketUri(const std::string& path) {
  std::string address = "unix:";
  for (const char c : path) address += c == '/' ? "/" : "%" + Hex({&c, 1});
  return address;
}

Result<std::shared_ptr<grpc::ServerCredentials>> CredentialsFor(const TcpAddress& tcp) {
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

GrpcServer::~GrpcServer() {
  // The delay lets replies that are being sent, such as the reply to Stop, reach their clients.
  if (server_) server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(100));
}

Status GrpcServer::ListenOnSocket(const ServiceContext& server, const SocketPath& socket,
                                  const std::string& temporary_path) {
  const std::string address = UnixSocketUri(temporary_path);
  if (Start(server, socket.handles(), address, grpc::InsecureServerCredentials())) return {};
  return Fail(kSystemFailed, "cannot listen on ", Quote(socket.grpc), ".");
}

Status GrpcServer::ListenOnTcp(const ServiceContext& server, const TcpAddress& tcp) {
  ASSIGN_OR_RETURN(const auto credentials, CredentialsFor(tcp));
  if (Start(server, std::nullopt, tcp.address, credentials)) return {};
  return Fail(
      kSystemFailed, "cannot listen on ", Quote(tcp.address),
      ". Give one of this machine's addresses and a free port",
      tcp.has_tls() ? ", and a key without a password that belongs to the certificate." : ".");
}

bool GrpcServer::Start(const ServiceContext& server,
                       const std::optional<std::string>& handle_socket, const std::string& address,
                       std::shared_ptr<grpc::ServerCredentials> credentials) {
  const Tenant& tenant = server.service.tenant;
  services_.push_back(NewResidencyService(server, handle_socket));
  if (handle_socket) services_.push_back(NewStreamingService(server, *handle_socket));
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();

  grpc::ServerBuilder builder;
  for (const auto& service : services_) builder.RegisterService(service.get());
  builder.SetMaxReceiveMessageSize(kMaxRequestSize);
  builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS,
                             static_cast<int>(tenant.max_connections) * kChannelsPerProcess);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);  // Two tenants must not share a port.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  // libresident does not answer pings while it is idle.
  if (address.starts_with("unix:")) builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX);
  // With fewer spare threads, gRPC would delay a call by starting a thread before its handler runs.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 8);
  builder.AddListeningPort(address, std::move(credentials), &port_);
  server_ = builder.BuildAndStart();
  if (!server_) return false;
  auto& health = *server_->GetHealthCheckService();
  health.SetServingStatus(v1::Residency::service_full_name(), true);
  if (handle_socket) health.SetServingStatus(v1::Streaming::service_full_name(), true);
  return true;
}

}  // namespace resident::server

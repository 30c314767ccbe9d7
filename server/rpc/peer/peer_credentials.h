#pragma once

#include <grpcpp/grpcpp.h>

#include <memory>

#include "server/rpc/peer/data_stream.h"

namespace resident::server {

// Mutual TLS between nodes. Each end must show a certificate that the cluster's CA issued for the
// cluster's DNS name. Addresses are not checked, because a pod's address changes. Renewed
// certificate files are reloaded.
struct PeerCredentials {
  static Result<PeerCredentials> Read(const ClusterDeclaration& cluster);

  std::shared_ptr<grpc::ChannelCredentials> client;
  std::shared_ptr<grpc::ServerCredentials> server;
  std::shared_ptr<StreamTls> streams;
};

inline constexpr unsigned kCertificateReloadSeconds = 5;

// Nodes ping each other at this interval.
inline constexpr int kPeerPingMilliseconds = 2000;

// A call ends when its other end has not answered a ping for this long.
inline constexpr int kPeerTimeoutMilliseconds = 3000;

// Sets the timeout of gRPC's internal pings. A keepalive ping would wait behind one for a minute.
inline constexpr const char* kPingTimeoutArgument = "grpc.http2.ping_timeout_ms";

}  // namespace resident::server

#pragma once

#include <grpcpp/grpcpp.h>

#include <memory>

#include "server/config/cluster.h"

namespace resident::server {

// Mutual TLS, where each end must show a certificate that the cluster's authority gave for the
// cluster's name. Addresses prove nothing: a pod's changes. Renewed files are picked up.
struct PeerCredentials {
  static Result<PeerCredentials> Read(const ClusterDeclaration& cluster);

  std::shared_ptr<grpc::ChannelCredentials> client;
  std::shared_ptr<grpc::ServerCredentials> server;
};

// A call ends when its other end has not answered a ping for this long.
inline constexpr int kPeerPingMilliseconds = 2000;
inline constexpr int kPeerSilenceMilliseconds = 3000;

// For gRPC's own pings, behind which a keepalive would otherwise wait for a minute.
inline constexpr const char* kPingTimeoutArgument = "grpc.http2.ping_timeout_ms";

}  // namespace resident::server

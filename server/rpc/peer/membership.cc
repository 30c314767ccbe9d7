#include "server/rpc/peer/membership.h"

#include <condition_variable>
#include <thread>

#include "server/rpc/peer/peer_service.h"
#include "server/service/resolve_name.h"
#include "server/telemetry/log.h"

namespace resident::server {
namespace {

constexpr std::chrono::seconds kWatchInterval{1};
constexpr std::chrono::seconds kHealthCheckInterval{5};

struct Attendance {
  ~Attendance() {
    if (server) server->Shutdown(std::chrono::system_clock::now());
  }

  std::unique_ptr<grpc::Service> service;
  std::unique_ptr<grpc::Server> server;
  std::jthread health_checker;
  std::jthread follower;
};

// Looks for new versions of the names that are watched on this node, until it is stopped.
void FollowWatched(const CancellationToken& stop, const TenantManager& tenants) {
  do {
    for (const auto& service : tenants.all()) {
      for (const std::string& name : service->names.watchers().names()) {
        if (!stop.stop_requested()) std::ignore = ResolveName(*service, name);
      }
    }
  } while (SleepFor(kWatchInterval, stop));
}

}  // namespace

Result<std::unique_ptr<Membership>> Membership::Open(const ClusterDeclaration& cluster,
                                                     const std::string& node_name,
                                                     const Meter& meter) {
  ASSIGN_OR_RETURN(PeerCredentials credentials, PeerCredentials::Read(cluster));
  return std::make_unique<Membership>(cluster, std::move(credentials), node_name, meter);
}

Membership::Membership(ClusterDeclaration cluster, PeerCredentials credentials,
                       std::string node_name, Meter meter)
    : cluster_(std::move(cluster)),
      credentials_(std::move(credentials)),
      node_name_(std::move(node_name)),
      meter_(std::move(meter)),
      peers_(cluster_, credentials_.client, std::bind_front(meter_.on_bytes, false)) {}

Result<std::shared_ptr<void>> Membership::Serve(const TenantManager& tenants,
                                                CancellationWatcher& cancellations) {
  auto attendance = std::make_shared<Attendance>();
  attendance->service = NewPeerService(tenants, cancellations, peers_.id(), node_name_,
                                       std::bind_front(meter_.on_bytes, true));
  grpc::ServerBuilder builder;
  builder.RegisterService(attendance->service.get());
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kPeerSilenceMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPeerPingMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPeerSilenceMilliseconds);
  builder.AddChannelArgument(kPingTimeoutArgument, 2 * kPeerSilenceMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 16);
  builder.AddListeningPort(cluster_.address, credentials_.server);
  attendance->server = builder.BuildAndStart();
  if (!attendance->server) {
    return Fail(kSystemFailed, "cannot listen for the cluster on ", Quote(cluster_.address),
                ". Give one of this machine's addresses and a free port.");
  }
  // Requests skip a silent node. A question to it is always open, so its return is seen at once.
  attendance->health_checker = std::jthread([this](const CancellationToken& stop) {
    PeerClient::Health health;
    do {
      health = peers_.CheckHealth();
      meter_.on_health_check(health.up, health.down);
    } while (SleepFor(health.any_silent ? Duration() : kHealthCheckInterval, stop));
  });
  attendance->follower = std::jthread(FollowWatched, std::cref(tenants));
  return attendance;
}

}  // namespace resident::server

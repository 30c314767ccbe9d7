#include "server/rpc/membership.h"

#include <condition_variable>
#include <thread>

#include "server/rpc/peer_service.h"
#include "server/telemetry/log.h"

namespace resident::server {
namespace {

constexpr std::chrono::seconds kWatchInterval{1};
constexpr std::chrono::seconds kRollCallInterval{5};

struct Attendance {
  ~Attendance() {
    if (server) server->Shutdown(std::chrono::system_clock::now());
  }

  std::unique_ptr<grpc::Service> service;
  std::unique_ptr<grpc::Server> server;
  std::jthread roll_caller;
  std::jthread follower;
};

std::jthread Every(Duration interval, std::function<void(const std::stop_token&)> work) {
  return std::jthread([interval, work = std::move(work)](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    do {
      work(stop);
    } while (!never.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); }));
  });
}

void FollowWatched(const Catalogs& catalogs, const std::stop_token& stop) {
  for (const auto& catalog : catalogs.all()) {
    for (const std::string& name : catalog->registry().SubscribedNames()) {
      if (stop.stop_requested()) return;
      std::ignore = catalog->Resolve(name, /*thorough=*/false);
    }
  }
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

Result<std::shared_ptr<void>> Membership::Serve(const Catalogs& catalogs) {
  auto attendance = std::make_shared<Attendance>();
  attendance->service =
      NewPeerService(catalogs, peers_.id(), node_name_, std::bind_front(meter_.on_bytes, true));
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
  attendance->roll_caller = Every(kRollCallInterval, [this](const auto&) {
    const Survey survey = peers_.Locate({}, /*thorough=*/true);
    meter_.on_roll_call(survey.holdings.size(), survey.unanswered);
  });
  attendance->follower = Every(kWatchInterval, std::bind_front(FollowWatched, std::cref(catalogs)));
  return attendance;
}

}  // namespace resident::server

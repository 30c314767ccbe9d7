#include "server/rpc/peer/peer_server.h"

#include "server/cluster/referrals.h"
#include "server/cluster/transfer_limiter.h"
#include "server/model/records.h"
#include "server/rpc/messages.h"
#include "server/rpc/pagination.h"
#include "server/service/peer_exporter.h"
#include "server/service/resolve_name.h"

namespace resident::server {
namespace {

constexpr std::chrono::seconds kWatchInterval{1};
constexpr std::chrono::seconds kHealthCheckInterval{5};

grpc::Status ToPeerStatus(const Status& status) {
  if (status) return grpc::Status::OK;
  const auto& [code, reason, message] = status.error();
  return {static_cast<grpc::StatusCode>(code), Printable(message, kMaxErrorSize), reason};
}

class PeerService final : public wire::Peer::Service {
 public:
  explicit PeerService(PeerContext node) : node_(std::move(node)) {}

  grpc::Status Locate(grpc::ServerContext* /*context*/, const wire::LocateRequest* request,
                      wire::LocateResponse* response) override {
    response->set_id(node_.peers.id());
    response->set_node(node_.node_name);
    response->set_fed_nodes(transfers_.transfer_count());
    response->set_sent_bytes(sent_bytes_);
    response->set_streams(true);
    const TenantManager::ServiceRef service = node_.tenants.Find(request->tenant());
    if (!service || request->name().empty()) return grpc::Status::OK;
    const PeerQuery query{request->tenant(), request->name(), request->key(), request->content(),
                          request->origin()};
    const Holding holding = PeerExporter(*service, {}).Locate(query);
    response->set_name(holding.name);
    response->set_content(holding.content);
    response->set_version(holding.version);
    response->set_made(holding.made);
    response->set_copied(holding.copied);
    response->set_resident(holding.resident);
    response->set_loadable(holding.loadable);
    response->set_removed(holding.removed);
    response->set_bid(holding.bid);
    response->set_coordinated(service->node.coordinator != nullptr);
    if (!holding.resident) return grpc::Status::OK;
    response->set_busy(transfers_.IsBusyFor(request->id(), holding.content));
    for (const std::string& address : referrals_.For(holding.content))
      response->add_referrals(address);
    return grpc::Status::OK;
  }

  grpc::Status Describe(grpc::ServerContext* context, const wire::DescribeRequest* request,
                        wire::DescribeResponse* response) override {
    const wire::Lot& lot = request->lot();
    return ToPeerStatus(Export(node_.cancellations.Watch(*context).get(), lot.tenant(),
                               [&](const PeerExporter& exporter) -> Status {
                                 ASSIGN_OR_RETURN(const Description found,
                                                  exporter.Describe(lot.name(), lot.content(),
                                                                    request->with_digest()));
                                 response->set_layout(EncodeLayout(found.layout));
                                 response->set_sighting(EncodeSighting(found.sighting));
                                 response->set_priority(found.priority);
                                 if (!found.digest) return {};
                                 response->mutable_digest()->set_algorithm(kDigestAlgorithm);
                                 response->mutable_digest()->set_hashes(BytesOf(*found.digest));
                                 return {};
                               }));
  }

  grpc::Status Read(grpc::ServerContext* context, const wire::ReadRequest* request,
                    grpc::ServerWriter<v1::ReadResponse>* writer) override {
    const auto send = [&](std::string& bytes) -> Status {
      v1::ReadResponse response;
      response.mutable_data()->swap(bytes);
      if (!writer->Write(response)) return Fail(kCancelled, "the caller stopped reading");
      response.mutable_data()->swap(bytes);
      return {};
    };
    return ToPeerStatus(Send(*request, node_.cancellations.Watch(*context).get(), send));
  }

  // The part of Read that is the same for gRPC and for data streams.
  Status Send(const wire::ReadRequest& request, const CancellationToken& token,
              const PeerExporter::Sink& sink) {
    const auto send_and_count = [&](std::string& bytes) -> Status {
      RETURN_IF_ERROR(sink(bytes));
      sent_bytes_ += bytes.size();
      node_.metrics.CountPeerBytes(/*sent=*/true, bytes.size());
      return {};
    };
    const wire::Lot& lot = request.lot();
    return Export(token, lot.tenant(), [&](const PeerExporter& exporter) -> Status {
      ASSIGN_OR_RETURN(const auto admitted, transfers_.BeginRead(request.id(), lot.content()));
      referrals_.Add(lot.content(), request.address());
      return exporter.Read(lot.name(), lot.content(),
                           {request.offset(), request.size(), request.from_origin()},
                           send_and_count);
    });
  }

  grpc::Status List(grpc::ServerContext* /*context*/, const wire::ListRequest* request,
                    v1::ListDatasetsResponse* response) override {
    if (const TenantManager::ServiceRef service = node_.tenants.Find(request->tenant()))
      *response = ListDatasets(*service, request->request());
    return grpc::Status::OK;
  }

 private:
  Status Export(const CancellationToken& token, const std::string& tenant,
                const std::function<Status(const PeerExporter&)>& handler) const {
    const TenantManager::ServiceRef service = node_.tenants.Find(tenant);
    if (!service) return Fail(kDatasetNotFound, "it has no tenant ", Quote(tenant));
    return handler(PeerExporter(*service, token));
  }

  const PeerContext node_;
  TransferLimiter transfers_;
  Referrals referrals_;
  std::atomic<uint64_t> sent_bytes_ = 0;
};

// Requests skip a node that has timed out. While there is such a node, each health check follows
// the last without a pause, so the node's return is noticed at once.
void RunHealthChecks(const CancellationToken& stop, PeerClient& peers) {
  for (Duration pause{}; SleepFor(pause, stop);) {
    pause = peers.CheckHealth() ? Duration() : kHealthCheckInterval;
  }
}

void PollWatchedNames(const CancellationToken& stop, const TenantManager& tenants) {
  do {
    for (const auto& service : tenants.all()) {
      for (const std::string& name : service->names.watchers().names()) {
        if (!stop.stop_requested()) std::ignore = ResolveName(*service, name);
      }
    }
  } while (SleepFor(kWatchInterval, stop));
}

}  // namespace

PeerServer::~PeerServer() {
  listener_.reset();
  if (server_) server_->Shutdown(std::chrono::system_clock::now());
}

Status PeerServer::Start(const std::string& address, const PeerCredentials& credentials,
                         const PeerContext& context) {
  auto service = std::make_unique<PeerService>(context);
  streams_.emplace(credentials.streams, std::bind_front(&PeerService::Send, service.get()));
  service_ = std::move(service);
  grpc::ServerBuilder builder;
  builder.RegisterService(service_.get());
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kPeerTimeoutMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPeerPingMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPeerTimeoutMilliseconds);
  builder.AddChannelArgument(kPingTimeoutArgument, 2 * kPeerTimeoutMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 16);
  acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials.server);
  server_ = builder.BuildAndStart();
  if (!server_) return Fail(kSystemFailed, "cannot start the gRPC server for the cluster.");

  const auto on_grpc = [this](Fd socket, int listener) {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
    connection.listener_fd = listener;
    connection.fd = socket.release();
    acceptor_->HandleNewConnection(&connection);
  };
  RETURN_IF_ERROR(listener_.emplace().Start(
      address, {on_grpc, [this](Fd socket) { streams_->Serve(std::move(socket)); }}));
  health_checker_ = std::jthread(RunHealthChecks, std::ref(context.peers));
  version_poller_ = std::jthread(PollWatchedNames, std::cref(context.tenants));
  return {};
}

}  // namespace resident::server

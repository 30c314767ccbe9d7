#include "server/rpc/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <climits>

#include "resident/v1/residency.grpc.pb.h"
#include "server/catalog/prefetcher.h"
#include "server/rpc/messages.h"
#include "server/rpc/pages.h"
#include "server/rpc/streams.h"
#include "server/telemetry/log.h"

namespace resident::server {
namespace {

Patience PatienceOf(grpc::ServerContext* context) {
  return [context] { return !context->IsCancelled(); };
}

// Every call but these two has a thread to itself, and may block.
class Service final : public v1::Residency::WithCallbackMethod_Hold<
                          v1::Residency::WithCallbackMethod_Watch<v1::Residency::Service>> {
 public:
  Service(const GrpcServer::Subject& subject, std::string handle_socket)
      : subject_(subject),
        catalog_(subject.catalog),
        handle_socket_(std::move(handle_socket)),
        prefetcher_(catalog_, [](const Error& error) {
          LogFailure("prefetch_failed", "a prefetch failed: ", error, {});
        }) {}

  grpc::Status Register(grpc::ServerContext* context, const v1::RegisterRequest* request,
                        v1::RegisterResponse* response) override {
    return Answer(context, __func__, [&]() -> Status {
      ASSIGN_OR_RETURN(const RegisterCommand command, FromMessage(*request));
      if (request->validate_only()) return catalog_.Validate(command);
      ASSIGN_OR_RETURN(const auto dataset, catalog_.Register(command, PatienceOf(context)));
      LogVersion(command.name, dataset->version->number, command.source.location.shown);
      *response->mutable_dataset() = ToMessage(*dataset, catalog_.replicas());
      return {};
    });
  }

  grpc::Status Unregister(grpc::ServerContext* context, const v1::UnregisterRequest* request,
                          v1::UnregisterResponse* /*response*/) override {
    return Answer(context, __func__, [&]() -> Status {
      RETURN_IF_ERROR(catalog_.Unregister(request->name()));
      LogRemoval(request->name());
      return {};
    });
  }

  grpc::Status Acquire(grpc::ServerContext* context, const v1::AcquireRequest* request,
                       v1::AcquireResponse* response) override {
    return Answer(context, __func__, [&]() -> Status {
      ASSIGN_OR_RETURN(const AcquireCommand command, FromMessage(*request));
      ASSIGN_OR_RETURN(const Grant grant, catalog_.Acquire(command, PatienceOf(context)));
      *response = ToAcquireResponse(grant, handle_socket_, request->with_digest());
      return {};
    });
  }

  grpc::Status Prefetch(grpc::ServerContext* context, const v1::PrefetchRequest* request,
                        v1::PrefetchResponse* response) override {
    return Answer(context, __func__, [&]() -> Status {
      ASSIGN_OR_RETURN(const AcquireCommand command, FromMessage(*request));
      if (request->no_wait()) return prefetcher_.Add(command);
      ASSIGN_OR_RETURN(const auto dataset, catalog_.Prefetch(command, PatienceOf(context)));
      *response->mutable_dataset() = ToMessage(*dataset, catalog_.replicas());
      return {};
    });
  }

  grpc::Status Allocate(grpc::ServerContext* context, const v1::AllocateRequest* request,
                        v1::AllocateResponse* response) override {
    return Answer(context, __func__, [&]() -> Status {
      ASSIGN_OR_RETURN(const Grant grant,
                       catalog_.drafts().Allocate({request->lease_id()}, FromMessage(*request),
                                                  PatienceOf(context)));
      *response->mutable_acquired() =
          ToAcquireResponse(grant, handle_socket_, /*with_digest=*/false);
      return {};
    });
  }

  grpc::Status Seal(grpc::ServerContext* context, const v1::SealRequest* request,
                    v1::SealResponse* response) override {
    return Answer(context, __func__, [&]() -> Status {
      ASSIGN_OR_RETURN(const Drafts::Finish finish, FromMessage(*request));
      ASSIGN_OR_RETURN(const Grant grant, catalog_.drafts().Seal({request->lease_id()}, finish));
      LogVersion(grant.version->name, grant.version->number, /*source=*/"");
      *response->mutable_lease() = ToMessage(grant);
      return {};
    });
  }

  grpc::ServerWriteReactor<v1::HoldResponse>* Hold(grpc::CallbackServerContext* context,
                                                   const v1::HoldRequest* request) override {
    return StartHold(*context, catalog_.replicas(), {request->lease_id()});
  }

  grpc::Status Renew(grpc::ServerContext* context, const v1::RenewRequest* request,
                     v1::RenewResponse* response) override {
    return Answer(context, __func__, [&]() -> Status {
      const std::optional<Duration> ttl = FromMilliseconds(request->ttl_ms());
      ASSIGN_OR_RETURN(const Grant grant, catalog_.replicas().Renew({request->lease_id()}, ttl,
                                                                    request->loaded_bytes()));
      *response->mutable_lease() = ToMessage(grant);
      return {};
    });
  }

  grpc::Status Release(grpc::ServerContext* context, const v1::ReleaseRequest* request,
                       v1::ReleaseResponse* /*response*/) override {
    return Answer(context, __func__, [&]() -> Status {
      catalog_.replicas().Release({request->lease_id()});
      return {};
    });
  }

  grpc::Status Evict(grpc::ServerContext* context, const v1::EvictRequest* request,
                     v1::EvictResponse* response) override {
    return Answer(context, __func__, [&]() -> Status {
      ASSIGN_OR_RETURN(const HandleKind kind, FromMessage(request->handle_kind()));
      ASSIGN_OR_RETURN(const uint64_t freed, catalog_.Evict(request->name(), {request->device()},
                                                            kind, request->force()));
      response->set_freed_bytes(freed);
      return {};
    });
  }

  grpc::Status Reclaim(grpc::ServerContext* context, const v1::ReclaimRequest* request,
                       v1::ReclaimResponse* response) override {
    return Answer(context, __func__, [&]() -> Status {
      ASSIGN_OR_RETURN(const Placement placement,
                       catalog_.devices().Place({request->device()}, {}));
      ASSIGN_OR_RETURN(
          const uint64_t freed,
          catalog_.admission().Reclaim(*placement.device, Plausible(request->bytes()),
                                       {FromMessage(request->hints()), PatienceOf(context)}));
      response->set_freed_bytes(freed);
      return {};
    });
  }

  grpc::Status ListDatasets(grpc::ServerContext* /*context*/,
                            const v1::ListDatasetsRequest* request,
                            v1::ListDatasetsResponse* response) override {
    *response = server::ListDatasets(catalog_, *request);
    return grpc::Status::OK;
  }

  grpc::Status GetDataset(grpc::ServerContext* context, const v1::GetDatasetRequest* request,
                          v1::GetDatasetResponse* response) override {
    return Answer(context, __func__, [&]() -> Status {
      ASSIGN_OR_RETURN(const auto dataset, catalog_.registry().Find(request->name()));
      *response->mutable_dataset() = ToMessage(*dataset, catalog_.replicas());
      return {};
    });
  }

  grpc::ServerWriteReactor<v1::WatchResponse>* Watch(grpc::CallbackServerContext* /*context*/,
                                                     const v1::WatchRequest* request) override {
    return StartWatch(catalog_, request->name());
  }

  grpc::Status ListTensors(grpc::ServerContext* context, const v1::ListTensorsRequest* request,
                           v1::ListTensorsResponse* response) override {
    return Answer(context, __func__, [&]() -> Status {
      ASSIGN_OR_RETURN(*response, server::ListTensors(catalog_, *request));
      return {};
    });
  }

  grpc::Status Read(grpc::ServerContext* context, const v1::ReadRequest* request,
                    grpc::ServerWriter<v1::ReadResponse>* writer) override {
    const auto send = [writer](std::span<const std::byte> bytes) -> Status {
      v1::ReadResponse response;
      response.set_data(bytes.data(), bytes.size());
      if (!writer->Write(response)) return Fail(kCancelled, "the caller stopped reading");
      return {};
    };
    return Answer(context, __func__, [&] {
      return ReadBytes(catalog_, FromMessage(*request), send, PatienceOf(context));
    });
  }

  grpc::Status GetStatus(grpc::ServerContext* /*context*/, const v1::GetStatusRequest* /*request*/,
                         v1::GetStatusResponse* response) override {
    *response = ToMessage(catalog_, subject_.configuration.standing());
    return grpc::Status::OK;
  }

  grpc::Status Stop(grpc::ServerContext* /*context*/, const v1::StopRequest* /*request*/,
                    v1::StopResponse* /*response*/) override {
    subject_.on_stop();
    return grpc::Status::OK;
  }

 private:
  grpc::Status Answer(grpc::ServerContext* context, const char* method, const auto& handler) const {
    const Time begun = std::chrono::steady_clock::now();
    const Status status = handler();
    subject_.on_call(method, std::chrono::steady_clock::now() - begun, status);
    return ToGrpc(*context, status);
  }

  const GrpcServer::Subject subject_;
  Catalog& catalog_;
  const std::string handle_socket_;
  Prefetcher prefetcher_;
};

struct RunningServer final : GrpcServer {
  ~RunningServer() override {
    // Time for replies that are on their way, such as Stop's.
    if (server) server->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(100));
  }

  std::unique_ptr<Service> service;
  std::unique_ptr<grpc::Server> server;
};

// gRPC reads an address as a URI.
std::string AddressOf(const std::string& path) {
  std::string address = "unix:";
  for (const char c : path) address += c == '/' ? "/" : "%" + Hex({&c, 1});
  return address;
}

}  // namespace

Result<std::unique_ptr<GrpcServer>> GrpcServer::Start(const Subject& subject,
                                                      const SocketPath& socket) {
  auto running = std::make_unique<RunningServer>();
  running->service = std::make_unique<Service>(subject, socket.handles());
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();

  grpc::ServerBuilder builder;
  builder.RegisterService(running->service.get());
  builder.SetMaxReceiveMessageSize(64 << 20);  // Allocate lists every tensor.
  // libresident has no thread to answer pings while it is idle.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX);
  // With fewer spare threads, gRPC would start one on the way to a handler.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 8);
  builder.AddListeningPort(AddressOf(socket.grpc), grpc::InsecureServerCredentials());
  running->server = builder.BuildAndStart();
  if (!running->server) return Fail(kSystemFailed, "cannot listen on ", Quote(socket.grpc), ".");
  running->server->GetHealthCheckService()->SetServingStatus(v1::Residency::service_full_name(),
                                                             true);
  return running;
}

}  // namespace resident::server

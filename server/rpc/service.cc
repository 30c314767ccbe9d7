#include "server/rpc/service.h"

#include "resident/v1/residency.grpc.pb.h"
#include "server/catalog/prefetcher.h"
#include "server/rpc/answer.h"
#include "server/rpc/messages.h"
#include "server/rpc/pages.h"
#include "server/rpc/peer_client.h"
#include "server/rpc/status.h"
#include "server/rpc/streams.h"
#include "server/telemetry/log.h"

namespace resident::server {
namespace {

// Every call but these two has a thread to itself, and may block.
class Service final : public v1::Residency::WithCallbackMethod_Hold<
                          v1::Residency::WithCallbackMethod_Watch<v1::Residency::Service>> {
 public:
  Service(const Subject& subject, std::optional<std::string> handle_socket)
      : subject_(subject),
        catalog_(subject.catalog),
        tenant_(catalog_.tenant()),
        handle_socket_(std::move(handle_socket)),
        prefetcher_(catalog_, [this](const Error& error) {
          LogFailure("prefetch_failed", "a prefetch failed: ", error, {}, tenant_.name);
        }) {}

  grpc::Status Register(grpc::ServerContext* context, const v1::RegisterRequest* request,
                        v1::RegisterResponse* response) override {
    return Answer(context, __func__, slow_calls_, [&]() -> Status {
      ASSIGN_OR_RETURN(const RegisterCommand command, FromMessage(*request));
      if (request->validate_only()) return catalog_.Validate(command);
      ASSIGN_OR_RETURN(const auto dataset, catalog_.Register(command, PatienceOf(context)));
      LogVersion(tenant_.name, command.name, dataset->version->number,
                 command.source.location.shown);
      *response->mutable_dataset() = ToMessage(*dataset, catalog_);
      return {};
    });
  }

  grpc::Status Unregister(grpc::ServerContext* context, const v1::UnregisterRequest* request,
                          v1::UnregisterResponse* /*response*/) override {
    return Answer(context, __func__, other_calls_, [&]() -> Status {
      RETURN_IF_ERROR(catalog_.Unregister(request->name()));
      LogRemoval(tenant_.name, request->name());
      return {};
    });
  }

  grpc::Status Acquire(grpc::ServerContext* context, const v1::AcquireRequest* request,
                       v1::AcquireResponse* response) override {
    return Answer(context, __func__, slow_calls_, [&]() -> Status {
      ASSIGN_OR_RETURN(const std::string handle_socket, HandleSocket());
      ASSIGN_OR_RETURN(const AcquireCommand command, FromMessage(*request));
      ASSIGN_OR_RETURN(const Grant grant, catalog_.Acquire(command, PatienceOf(context)));
      *response = ToAcquireResponse(grant, subject_.notary, handle_socket, request->with_digest());
      return {};
    });
  }

  grpc::Status Prefetch(grpc::ServerContext* context, const v1::PrefetchRequest* request,
                        v1::PrefetchResponse* response) override {
    return Answer(context, __func__, slow_calls_, [&]() -> Status {
      ASSIGN_OR_RETURN(const AcquireCommand command, FromMessage(*request));
      if (request->no_wait()) return prefetcher_.Add(command);
      ASSIGN_OR_RETURN(const auto dataset, catalog_.Prefetch(command, PatienceOf(context)));
      *response->mutable_dataset() = ToMessage(*dataset, catalog_);
      return {};
    });
  }

  grpc::Status Allocate(grpc::ServerContext* context, const v1::AllocateRequest* request,
                        v1::AllocateResponse* response) override {
    return Answer(context, __func__, other_calls_, [&]() -> Status {
      ASSIGN_OR_RETURN(const std::string handle_socket, HandleSocket());
      ASSIGN_OR_RETURN(const Grant grant,
                       catalog_.drafts().Allocate(LeaseOf(*request), FromMessage(*request),
                                                  PatienceOf(context)));
      *response->mutable_acquired() =
          ToAcquireResponse(grant, subject_.notary, handle_socket, /*with_digest=*/false);
      return {};
    });
  }

  grpc::Status Seal(grpc::ServerContext* context, const v1::SealRequest* request,
                    v1::SealResponse* response) override {
    return Answer(context, __func__, other_calls_, [&]() -> Status {
      RETURN_IF_ERROR(HandleSocket());
      ASSIGN_OR_RETURN(const Drafts::Finish finish, FromMessage(*request));
      ASSIGN_OR_RETURN(const Grant grant, catalog_.drafts().Seal(LeaseOf(*request), finish));
      LogVersion(tenant_.name, grant.version->name, grant.version->number, /*source=*/"");
      *response->mutable_lease() = ToMessage(grant, subject_.notary);
      return {};
    });
  }

  grpc::ServerWriteReactor<v1::HoldResponse>* Hold(grpc::CallbackServerContext* context,
                                                   const v1::HoldRequest* request) override {
    return StartHold(*context, streams_, catalog_.replicas(), LeaseOf(*request));
  }

  grpc::Status Renew(grpc::ServerContext* context, const v1::RenewRequest* request,
                     v1::RenewResponse* response) override {
    return Answer(context, __func__, other_calls_, [&]() -> Status {
      const std::optional<Duration> ttl = FromMilliseconds(request->ttl_ms());
      ASSIGN_OR_RETURN(const Grant grant,
                       catalog_.replicas().Renew(LeaseOf(*request), ttl, request->loaded_bytes()));
      *response->mutable_lease() = ToMessage(grant, subject_.notary);
      return {};
    });
  }

  grpc::Status Release(grpc::ServerContext* context, const v1::ReleaseRequest* request,
                       v1::ReleaseResponse* /*response*/) override {
    return Answer(context, __func__, other_calls_, [&]() -> Status {
      catalog_.replicas().Release(LeaseOf(*request));
      return {};
    });
  }

  grpc::Status Evict(grpc::ServerContext* context, const v1::EvictRequest* request,
                     v1::EvictResponse* response) override {
    return Answer(context, __func__, other_calls_, [&]() -> Status {
      ASSIGN_OR_RETURN(const HandleKind kind, FromMessage(request->handle_kind()));
      ASSIGN_OR_RETURN(const uint64_t freed, catalog_.Evict(request->name(), {request->device()},
                                                            kind, request->force()));
      response->set_freed_bytes(freed);
      return {};
    });
  }

  grpc::Status Reclaim(grpc::ServerContext* context, const v1::ReclaimRequest* request,
                       v1::ReclaimResponse* response) override {
    return Answer(context, __func__, slow_calls_, [&]() -> Status {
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

  grpc::Status ListDatasets(grpc::ServerContext* context, const v1::ListDatasetsRequest* request,
                            v1::ListDatasetsResponse* response) override {
    if (request->node().empty()) {
      *response = server::ListDatasets(catalog_, *request);
      return grpc::Status::OK;
    }
    return Answer(context, __func__, slow_calls_, [&]() -> Status {
      if (!subject_.peers) return Fail(kNodeNotFound, "this server is in no cluster.");
      ASSIGN_OR_RETURN(*response, subject_.peers->List(tenant_.name, *request));
      return {};
    });
  }

  grpc::Status ListNodes(grpc::ServerContext* context, const v1::ListNodesRequest* /*request*/,
                         v1::ListNodesResponse* response) override {
    return Answer(context, __func__, slow_calls_, [&]() -> Status {
      response->add_nodes()->set_name(subject_.node_name);
      if (subject_.peers) subject_.peers->AddNodes(*response);
      return {};
    });
  }

  grpc::Status GetDataset(grpc::ServerContext* context, const v1::GetDatasetRequest* request,
                          v1::GetDatasetResponse* response) override {
    return Answer(context, __func__, other_calls_, [&]() -> Status {
      ASSIGN_OR_RETURN(const auto dataset, catalog_.Resolve(request->name()));
      *response->mutable_dataset() = ToMessage(*dataset, catalog_);
      return {};
    });
  }

  grpc::ServerWriteReactor<v1::WatchResponse>* Watch(grpc::CallbackServerContext* context,
                                                     const v1::WatchRequest* request) override {
    return StartWatch(*context, streams_, catalog_, request->name());
  }

  grpc::Status ListTensors(grpc::ServerContext* context, const v1::ListTensorsRequest* request,
                           v1::ListTensorsResponse* response) override {
    return Answer(context, __func__, other_calls_, [&]() -> Status {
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
    return Answer(context, __func__, slow_calls_, [&] {
      return ReadBytes(catalog_, FromMessage(*request), send, PatienceOf(context));
    });
  }

  grpc::Status Verify(grpc::ServerContext* context, const v1::VerifyRequest* request,
                      v1::VerifyResponse* response) override {
    return Answer(context, __func__, slow_calls_, [&]() -> Status {
      const VerifyCommand command{request->name(), request->version(), {request->device()}};
      ASSIGN_OR_RETURN(const auto verdicts, server::Verify(catalog_, command, PatienceOf(context)));
      for (const Verdict& verdict : verdicts) {
        *response->add_verdicts() = ToMessage(verdict);
        if (verdict.replica.damaged)
          LogDamage(verdict.replica.owner, command.name, verdict.replica.placement.device->id());
      }
      return {};
    });
  }

  grpc::Status GetStatus(grpc::ServerContext* /*context*/, const v1::GetStatusRequest* /*request*/,
                         v1::GetStatusResponse* response) override {
    *response = StatusFor(catalog_, subject_.configuration);
    return grpc::Status::OK;
  }

  grpc::Status Stop(grpc::ServerContext* context, const v1::StopRequest* /*request*/,
                    v1::StopResponse* /*response*/) override {
    if (!tenant_.is_operator()) {
      return ToGrpc(
          *context,
          Fail(kNotPermitted, "a tenant may not stop the server. Use the server's own socket."));
    }
    subject_.on_stop();
    return grpc::Status::OK;
  }

 private:
  grpc::Status Answer(grpc::ServerContext* context, const char* method, Gate& gate,
                      const auto& handler) const {
    return AnswerCall(subject_, context, method, gate, handler);
  }

  LeaseId LeaseOf(const auto& request) const { return catalog_.Own<LeaseId>(request.lease_id()); }

  Result<std::string> HandleSocket() const {
    if (handle_socket_) return *handle_socket_;
    return Fail(kNotPermitted, "no handle is given over TCP. Use the tenant's socket, or Read.");
  }

  const Subject subject_;
  Catalog& catalog_;
  const Tenant& tenant_;
  const std::optional<std::string> handle_socket_;

  // Those who wait for a load must not keep out the calls that end it.
  Gate slow_calls_{tenant_.max_connections, "waiting call"};
  Gate other_calls_{tenant_.max_connections, "call"};
  Gate streams_{tenant_.max_leases, "stream"};
  Prefetcher prefetcher_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewService(const Subject& subject,
                                          std::optional<std::string> handle_socket) {
  return std::make_unique<Service>(subject, std::move(handle_socket));
}

}  // namespace resident::server

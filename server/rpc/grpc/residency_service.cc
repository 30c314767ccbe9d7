#include "resident/v1/residency.grpc.pb.h"
#include "server/rpc/grpc/services.h"
#include "server/rpc/messages.h"
#include "server/rpc/pagination.h"
#include "server/rpc/peer/peer_client.h"
#include "server/rpc/status.h"
#include "server/service/evict.h"
#include "server/service/resolve_name.h"
#include "server/telemetry/log.h"

namespace resident::server {
namespace {

// Hold and Watch use gRPC's callback API. Every other call has a thread to itself, and may block.
class ResidencyService final
    : public v1::Residency::WithCallbackMethod_Hold<
          v1::Residency::WithCallbackMethod_Watch<v1::Residency::Service>> {
 public:
  ResidencyService(const ServiceContext& server, std::optional<std::string> handle_socket)
      : server_(server),
        service_(server.service),
        tenant_(service_.tenant),
        handle_socket_(std::move(handle_socket)),
        prefetches_(service_) {}

  grpc::Status Register(grpc::ServerContext* context, const v1::RegisterRequest* request,
                        v1::RegisterResponse* response) override {
    return Answer(context, __func__, slow_calls_, [&](const CancellationToken& token) -> Status {
      ASSIGN_OR_RETURN(const RegisterCommand command, FromMessage(*request));
      if (request->validate_only()) return ValidateRegister(service_, command, token);
      ASSIGN_OR_RETURN(const auto dataset, server::Register(service_, command, token));
      LogVersion(tenant_.name, command.name, dataset->version->number,
                 command.source.location.shown);
      *response->mutable_dataset() = ToMessage(*dataset, service_);
      const Source& source = command.source;
      if (source.format == Format::kUnspecified && source.raw == RawArray() &&
          dataset->sighting.source.format == Format::kRaw) {
        response->set_warning(RawBytesNotice(source.location.shown));
      }
      return {};
    });
  }

  grpc::Status Unregister(grpc::ServerContext* context, const v1::UnregisterRequest* request,
                          v1::UnregisterResponse* /*response*/) override {
    return Answer(context, __func__, other_calls_, [&]() -> Status {
      RETURN_IF_ERROR(server::Unregister(service_, request->name()));
      LogRemoval(tenant_.name, request->name());
      return {};
    });
  }

  grpc::Status Acquire(grpc::ServerContext* context, const v1::AcquireRequest* request,
                       v1::AcquireResponse* response) override {
    return Answer(context, __func__, slow_calls_, [&](const CancellationToken& token) -> Status {
      ASSIGN_OR_RETURN(const std::string handle_socket, HandleSocket());
      ASSIGN_OR_RETURN(const AcquireCommand command, FromMessage(*request));
      ASSIGN_OR_RETURN(const Grant grant, server::Acquire(service_, command, token));
      // The token is polled, so it may not show yet that the caller has left. A caller without a
      // request id cannot get this lease by trying again.
      if (command.terms.request_id.empty() && context->IsCancelled()) {
        service_.node.leases.Release(grant.id);
        return Cancelled();
      }
      *response = ToAcquireResponse(grant, server_.tenants.signer(), handle_socket, *request);
      return {};
    });
  }

  grpc::Status Prefetch(grpc::ServerContext* context, const v1::PrefetchRequest* request,
                        v1::PrefetchResponse* response) override {
    return Answer(context, __func__, slow_calls_, [&](const CancellationToken& token) -> Status {
      ASSIGN_OR_RETURN(const PrefetchCommand command, FromMessage(*request));
      if (request->no_wait()) return prefetches_.Add(command, token);
      ASSIGN_OR_RETURN(const auto dataset, server::Prefetch(service_, command, token));
      *response->mutable_dataset() = ToMessage(*dataset, service_);
      return {};
    });
  }

  grpc::Status Allocate(grpc::ServerContext* context, const v1::AllocateRequest* request,
                        v1::AllocateResponse* response) override {
    return Answer(context, __func__, other_calls_, [&](const CancellationToken& token) -> Status {
      ASSIGN_OR_RETURN(const std::string handle_socket, HandleSocket());
      const Base base{request->base_lease_id(),
                      {request->unchanged().begin(), request->unchanged().end()}};
      ASSIGN_OR_RETURN(const Grant grant, server::Allocate(service_, LeaseOf(*request),
                                                           FromMessage(*request), base, token));
      for (const uint64_t offset : SampleOffsetsOf(grant)) response->add_sample_offsets(offset);
      *response->mutable_acquired() =
          ToAcquireResponse(grant, server_.tenants.signer(), handle_socket);
      return {};
    });
  }

  grpc::Status Seal(grpc::ServerContext* context, const v1::SealRequest* request,
                    v1::SealResponse* response) override {
    return Answer(context, __func__, other_calls_, [&]() -> Status {
      ASSIGN_OR_RETURN(const std::string handle_socket, HandleSocket());
      ASSIGN_OR_RETURN(const SealCommand command, FromMessage(*request));
      ASSIGN_OR_RETURN(const Sealed sealed, server::Seal(service_, LeaseOf(*request), command));
      const Grant& grant = sealed.grant;
      if (sealed.dropped_durable_copy) LogDurableCopyDropped(tenant_.name, grant.version->name);
      response->set_dropped_durable_copy(sealed.dropped_durable_copy);
      LogVersion(tenant_.name, grant.version->name, grant.version->number, /*source=*/"");
      if (!grant.segments.empty()) {
        *response->mutable_acquired() =
            ToAcquireResponse(grant, server_.tenants.signer(), handle_socket);
      }
      *response->mutable_lease() = ToMessage(grant, server_.tenants.signer());
      return {};
    });
  }

  grpc::ServerWriteReactor<v1::HoldResponse>* Hold(grpc::CallbackServerContext* context,
                                                   const v1::HoldRequest* request) override {
    return StartHold(*context, streams_, service_.node.leases, LeaseOf(*request));
  }

  grpc::Status Renew(grpc::ServerContext* context, const v1::RenewRequest* request,
                     v1::RenewResponse* response) override {
    return Answer(context, __func__, other_calls_, [&]() -> Status {
      const std::optional<Duration> ttl = FromMilliseconds(request->ttl_ms());
      ASSIGN_OR_RETURN(const Grant grant,
                       service_.node.leases.Renew(LeaseOf(*request), ttl, request->loaded_bytes()));
      *response->mutable_lease() = ToMessage(grant, server_.tenants.signer());
      return {};
    });
  }

  grpc::Status Release(grpc::ServerContext* context, const v1::ReleaseRequest* request,
                       v1::ReleaseResponse* /*response*/) override {
    return Answer(context, __func__, other_calls_, [&]() -> Status {
      service_.node.leases.Release(LeaseOf(*request));
      return {};
    });
  }

  grpc::Status Evict(grpc::ServerContext* context, const v1::EvictRequest* request,
                     v1::EvictResponse* response) override {
    return Answer(context, __func__, other_calls_, [&]() -> Status {
      ASSIGN_OR_RETURN(const HandleKind kind, FromMessage(request->handle_kind()));
      const std::string& tenant = request->tenant();
      if (!tenant.empty() &&
          (!request->name().empty() || request->handle_kind() || request->force())) {
        return Fail(kInvalidArgument, "tenant goes with a device alone: no name, kind or force.");
      }
      const DeviceId device{request->device()};
      ASSIGN_OR_RETURN(
          const uint64_t freed,
          tenant.empty() ? server::Evict(service_, request->name(), device, kind, request->force())
                         : EvictIdleOfTenant(service_, server_.tenants, tenant, device));
      response->set_freed_bytes(freed);
      return {};
    });
  }

  grpc::Status Reclaim(grpc::ServerContext* context, const v1::ReclaimRequest* request,
                       v1::ReclaimResponse* response) override {
    return Answer(context, __func__, slow_calls_, [&](const CancellationToken& token) -> Status {
      ASSIGN_OR_RETURN(const Placement placement,
                       service_.node.devices.Place({request->device()}, {}));
      ASSIGN_OR_RETURN(const uint64_t freed,
                       service_.evictor.Reclaim(*placement.device, ClampSize(request->bytes()),
                                                {FromMessage(request->hints()), token}));
      response->set_freed_bytes(freed);
      return {};
    });
  }

  grpc::Status ListDatasets(grpc::ServerContext* context, const v1::ListDatasetsRequest* request,
                            v1::ListDatasetsResponse* response) override {
    if (request->node().empty()) {
      *response = server::ListDatasets(service_, *request);
      return grpc::Status::OK;
    }
    return Answer(context, __func__, slow_calls_, [&]() -> Status {
      if (!server_.peers) return Fail(kNodeNotFound, "this server is not in a cluster.");
      ASSIGN_OR_RETURN(*response, server_.peers->ListDatasets(tenant_.name, *request));
      return {};
    });
  }

  grpc::Status ListNodes(grpc::ServerContext* context, const v1::ListNodesRequest* /*request*/,
                         v1::ListNodesResponse* response) override {
    return Answer(context, __func__, slow_calls_, [&]() -> Status {
      response->add_nodes()->set_name(server_.node_name);
      if (server_.peers) server_.peers->AddNodes(*response);
      return {};
    });
  }

  grpc::Status GetDataset(grpc::ServerContext* context, const v1::GetDatasetRequest* request,
                          v1::GetDatasetResponse* response) override {
    return Answer(context, __func__, other_calls_, [&]() -> Status {
      ASSIGN_OR_RETURN(const auto dataset, ResolveName(service_, request->name()));
      *response->mutable_dataset() = ToMessage(*dataset, service_);
      return {};
    });
  }

  grpc::ServerWriteReactor<v1::WatchResponse>* Watch(grpc::CallbackServerContext* context,
                                                     const v1::WatchRequest* request) override {
    return StartWatch(*context, streams_, service_, request->name());
  }

  grpc::Status ListTensors(grpc::ServerContext* context, const v1::ListTensorsRequest* request,
                           v1::ListTensorsResponse* response) override {
    return Answer(context, __func__, other_calls_, [&]() -> Status {
      ASSIGN_OR_RETURN(*response, server::ListTensors(service_, *request));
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
    return Answer(context, __func__, slow_calls_, [&](const CancellationToken& token) {
      return ReadBytes(service_, FromMessage(*request), send, token);
    });
  }

  grpc::Status Verify(grpc::ServerContext* context, const v1::VerifyRequest* request,
                      v1::VerifyResponse* response) override {
    return Answer(context, __func__, slow_calls_, [&](const CancellationToken& token) -> Status {
      const VerifyCommand command{request->name(), request->version(), {request->device()}};
      ASSIGN_OR_RETURN(const auto verdicts, server::Verify(service_, command, token));
      for (const Verdict& verdict : verdicts) {
        *response->add_verdicts() = ToMessage(verdict);
        if (verdict.replica.damaged)
          LogDamage(verdict.replica.owner, command.name, verdict.replica.placement.device->id());
      }
      return {};
    });
  }

  grpc::Status ListEvents(grpc::ServerContext* /*context*/, const v1::ListEventsRequest* request,
                          v1::ListEventsResponse* response) override {
    constexpr size_t kPageSize = 1000;
    for (const Event& event :
         service_.node.events.After(tenant_.name, request->after_time_ns(), kPageSize)) {
      *response->add_events() = ToMessage(event);
    }
    return grpc::Status::OK;
  }

  grpc::Status GetStatus(grpc::ServerContext* /*context*/, const v1::GetStatusRequest* /*request*/,
                         v1::GetStatusResponse* response) override {
    *response = StatusFor(service_, server_.tenants, server_.configuration);
    return grpc::Status::OK;
  }

  grpc::Status Stop(grpc::ServerContext* context, const v1::StopRequest* /*request*/,
                    v1::StopResponse* /*response*/) override {
    if (!tenant_.is_operator()) {
      return ToGrpc(
          *context,
          Fail(kNotPermitted, "a tenant may not stop the server. Use the server's own socket."));
    }
    server_.request_stop();
    return grpc::Status::OK;
  }

 private:
  grpc::Status Answer(grpc::ServerContext* context, const char* method, ConcurrencyLimiter& limiter,
                      const auto& handler) const {
    return AnswerCall(server_, context, method, limiter, handler);
  }

  LeaseId LeaseOf(const auto& request) const { return service_.OwnId<LeaseId>(request.lease_id()); }

  Result<std::string> HandleSocket() const {
    if (handle_socket_) return *handle_socket_;
    return Fail(kNotPermitted,
                "no handles are available over TCP. Use the tenant's socket, or Read.");
  }

  const ServiceContext server_;
  TenantService& service_;
  const Tenant& tenant_;
  const std::optional<std::string> handle_socket_;

  // Calls that wait for a load have their own limit, so they cannot block the calls that finish it.
  ConcurrencyLimiter slow_calls_{tenant_.max_connections, "waiting call"};
  ConcurrencyLimiter other_calls_{tenant_.max_connections, "call"};
  ConcurrencyLimiter streams_{tenant_.max_leases, "stream"};
  PrefetchQueue prefetches_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewResidencyService(const ServiceContext& server,
                                                   std::optional<std::string> handle_socket) {
  return std::make_unique<ResidencyService>(server, std::move(handle_socket));
}

}  // namespace resident::server

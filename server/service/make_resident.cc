#include "server/service/make_resident.h"

#include "server/model/names.h"
#include "server/service/load_pipeline.h"
#include "server/service/paged_cache.h"
#include "server/service/register.h"
#include "server/service/resolve_name.h"

namespace resident::server {
namespace {

// A caller that needs the canonical layout and waits for no load still gets a resident dataset.
// Every client repeats its request over gRPC after REPLY_TOO_LARGE.
Status CheckIsRearranged(NodeState& node, const Version& version, const Placement& placement,
                         const ReplicaQuery& query) {
  if (!query.lease.empty() || !node.replicas.FindResident(*version.content, placement)) {
    return Fail(kReplicaAbsent, Quote(version.name), " is not resident there. Acquire loads it.");
  }
  if (query.may_block) return {};
  return Fail(kReplyTooLarge, Quote(version.name),
              " must be copied to the canonical layout. Use the RPC.");
}

// Without a `dataset`, and for the host cache, only another replica can supply the bytes.
Result<ResidentVersion> FindOrLoad(TenantService& service, const DatasetPtr& dataset,
                                   const VersionPtr& version, const Placement& placement,
                                   const WantedArrangement& arrangement, const ReplicaQuery& query,
                                   RequestState& request) {
  NodeState& node = service.node;
  if (dataset && request.urgency.priority == 0)
    request.urgency.priority = dataset->options.priority;
  ReplicaRef replica = node.replicas.FindResident(*version->content, placement, arrangement);
  if (replica) return ResidentVersion{version, placement, std::move(replica)};
  if (!query.may_wait) RETURN_IF_ERROR(CheckIsRearranged(node, *version, placement, query));
  const LoadRequest load{.name = version->name,
                         .content = version->content,
                         .placement = placement,
                         .arrangement = arrangement,
                         .cancellation = service.NewCancellation(),
                         .dataset = placement.device->is_host_cache() ? nullptr : dataset,
                         .early = query.early};
  ASSIGN_OR_RETURN(replica, LoadPipeline(service, load, request).Run());
  return ResidentVersion{version, placement, std::move(replica)};
}

Result<DatasetPtr> LookUp(TenantService& service, const ReplicaQuery& query) {
  const std::string name = NameOf(query);
  if (query.source || query.local || !IsClusterName(service, name)) {
    return service.registry.Find(name);
  }
  if (DatasetPtr copy = FindCurrentCopy(service, name)) return copy;
  if (query.may_wait) return ResolveName(service, name);
  return Fail(kReplicaAbsent, "other nodes must be asked for ", Quote(name), ". Use the RPC.");
}

// Registers a declared name again as it is, unless another change to it comes first.
Result<DatasetPtr> RegisterAgain(TenantService& service, const std::string& name,
                                 const RequestState& reader) {
  const Registry::ChangeNumber number = service.registry.BeginYieldingChange(name);
  ASSIGN_OR_RETURN(const DatasetPtr old, service.registry.Find(name));
  RequestState request = reader.ForSubtask(reader.cancellation);
  const RegisterCommand command{
      .name = name, .source = old->sighting.source, .options = old->options, .may_borrow = true};
  const Result<Registered> registered =
      RegisterSource(service, number, command, old->preloaded, request);
  if (registered) return registered->dataset;
  if (registered.error().Is(kSuperseded)) return service.registry.Find(name);
  return Failure(registered.error());
}

// If the name moves on during a load that then fails, it tries the new version.
Result<ResidentVersion> FindOrLoadWithRetries(TenantService& service, DatasetPtr dataset,
                                              const ReplicaQuery& query, RequestState& request) {
  for (;;) {
    Result<ResidentVersion> resident = FindOrLoadReplica(service, dataset, query, request);
    if (resident) return resident;
    const Error& error = resident.error();

    // A change that is stored but not yet visible may already have removed the durable file.
    const bool lost_its_file = error.Is(kSourceUnreadable) && dataset->options.durable;
    if (lost_its_file) service.names.AwaitChange(dataset->version->name);
    const Result<DatasetPtr> latest = LookUp(service, query);
    if (!latest && lost_its_file) return Failure(latest.error());
    if (latest && (*latest)->version != dataset->version) {
      dataset = *latest;
      continue;
    }

    // No client may register a declared name again, so the server does that for the reader.
    if (!dataset->options.declared || !error.Is(kSourceChanged)) return resident;
    ASSIGN_OR_RETURN(dataset, RegisterAgain(service, dataset->version->name, request));
    return FindOrLoadReplica(service, dataset, query, request);
  }
}

// Registers the source under its automatic name. That loads it too, so the last step only finds the
// replica, unless the reader is early, paged or spilled.
Result<ResidentVersion> MakeSourceResident(TenantService& service, const ReplicaQuery& query,
                                           const Source& source, RequestState& request) {
  RETURN_IF_ERROR(service.CheckMayWrite());
  ASSIGN_OR_RETURN(const Placement placement, service.node.devices.Place(query.device, query.kind));
  const RegisterCommand command{
      .name = NameOf(query),
      .source = source,
      .options = {.automatic = true, .priority = request.urgency.priority},
      .may_borrow = query.may_borrow};
  const std::vector<Placement> placements(query.is_plain() ? 1 : 0, placement);
  ASSIGN_OR_RETURN(const Registered registered,
                   RegisterSource(service, service.registry.BeginChange(command.name), command,
                                  placements, request));
  return FindOrLoadWithRetries(service, registered.dataset, query, request);
}

// A shared dataset's load is the operator's, so the tenant's priority does not count and it is not
// told who holds what.
Result<ResidentVersion> LoadForTenant(
    const std::string& name, const RequestState& tenants_request,
    const std::function<Result<ResidentVersion>(RequestState&)>& load) {
  RequestState request = tenants_request.ForSubtask(tenants_request.cancellation);
  request.urgency.priority = 0;
  request.is_for_a_tenant = true;
  Result<ResidentVersion> resident = load(request);
  if (resident || !resident.error().Is(kOutOfMemory)) return resident;
  return Reword(resident.error(), "there is not enough memory to load the shared dataset ",
                Quote(name), ". Give a deadline to wait, or ask the server's operator.");
}

Result<ResidentVersion> MakeSharedResident(TenantService& owner, const ReplicaQuery& query,
                                           const RequestState& tenants_request) {
  ASSIGN_OR_RETURN(const DatasetPtr dataset, owner.registry.Find(query.name));
  if (query.kind == HandleKind::kCudaIpc && dataset->options.handle_kind != query.kind) {
    return Fail(kNotPermitted, Quote(query.name),
                " is shared, and cuda-ipc handles are writable. Leave the kind out.");
  }
  if (query.gpu_bytes && query.gpu_bytes != dataset->options.cache_bytes) {
    return Fail(kNotPermitted, Quote(query.name), " is shared, so gpu_bytes must be the size of ",
                "the cache that the server's operator has given it. Leave gpu_bytes out.");
  }
  if (query.paged && !dataset->options.cache_bytes) {
    return Fail(kNotPermitted, Quote(query.name),
                " is shared, and not as a paged dataset. Ask the server's operator for a cache.");
  }
  // The replica may be from a time when other tenants could see the dataset.
  return LoadForTenant(
      query.name, tenants_request, [&](RequestState& request) -> Result<ResidentVersion> {
        for (;;) {
          ASSIGN_OR_RETURN(ResidentVersion found,
                           FindOrLoadWithRetries(owner, dataset, query, request));
          const Content& content = *found.version->content;
          owner.node.replicas.Confine(
              content, owner.AudienceOf(query.name, content, {found.placement.device}));
          if (!found.replica.View().is_retired) return found;
        }
      });
}

// Finds or loads the version that a lease holds, whatever has become of its name.
Result<ResidentVersion> MakeLeasedResident(TenantService& service, const ReplicaQuery& query,
                                           RequestState& request) {
  NodeState& node = service.node;
  ASSIGN_OR_RETURN(const LeaseTable::Found lease,
                   node.leases.Find(service.OwnId<LeaseId>(query.lease)));
  const ReplicaView held = lease.replica.View();
  if (held.state == ReplicaState::kLoading || held.spec.placement.is_cache() ||
      held.spec.placement.is_spilled()) {
    return Fail(kInvalidArgument,
                "lease_id must be a reader's, and of a whole, loaded replica that is not spilled.");
  }
  if (query.kind == HandleKind::kCudaIpc) {
    return Fail(kInvalidArgument, "lease_id cannot be combined with cuda-ipc handles.");
  }
  ASSIGN_OR_RETURN(const Placement placement, node.devices.PlaceForLease(query.device, query.kind));

  const VersionPtr& version = lease.version;
  TenantService& owner =
      held.spec.owner == service.tenant.name ? service : *service.operator_service;
  const DatasetPtr dataset = owner.registry.FindOrNull(version->name);
  const auto load = [&](RequestState& state) {
    return FindOrLoad(owner, dataset, version, placement, held.composition->arrangement, query,
                      state);
  };
  return &owner == &service ? load(request) : LoadForTenant(version->name, request, load);
}

}  // namespace

std::string NameOf(const ReplicaQuery& query) {
  return query.source ? AutomaticName(*query.source) : query.name;
}

Result<ResidentVersion> MakeResident(TenantService& service, const ReplicaQuery& query,
                                     RequestState& request) {
  if (!query.lease.empty()) return MakeLeasedResident(service, query, request);
  if (query.source) return MakeSourceResident(service, query, *query.source, request);
  TenantService& owner = service.OwnerOf(query.name);
  if (&owner != &service) return MakeSharedResident(owner, query, request);
  ASSIGN_OR_RETURN(DatasetPtr dataset, LookUp(service, query));
  return FindOrLoadWithRetries(service, std::move(dataset), query, request);
}

Result<ResidentVersion> FindOrLoadReplica(TenantService& service, const DatasetPtr& dataset,
                                          const ReplicaQuery& query, RequestState& request) {
  NodeState& node = service.node;
  ASSIGN_OR_RETURN(const VersionPtr version, dataset->FindVersion(query.version));
  const HandleKind usual = query.is_plain() ? dataset->options.handle_kind : HandleKind();
  ASSIGN_OR_RETURN(Placement placement, node.devices.Place(query.device, query.kind, usual));
  const uint64_t size = version->content->layout().size;
  if (query.paged) {
    ASSIGN_OR_RETURN(const uint64_t cache_bytes, CacheBytesFor(*dataset, *query.paged));
    const Placement spilled = node.devices.Spill(placement, cache_bytes, size);
    if (query.may_spill && CanSpillInsteadOfPaging(service, *version->content, spilled)) {
      auto resident = FindOrLoad(service, dataset, version, spilled, Arrangement(), query, request);

      // Another request may have taken the space in the host cache meanwhile.
      if (resident || CanSpillInsteadOfPaging(service, *version->content, spilled)) return resident;
    }
    placement.cache_bytes = cache_bytes;
    RetireStaleCache(service, *dataset, *version, placement);
  }
  placement = node.devices.Spill(placement, query.gpu_bytes, size);
  const bool may_borrow = query.may_borrow && !query.early && !query.paged;
  return FindOrLoad(service, dataset, version, placement, ArrangementFor(placement, may_borrow),
                    query, request);
}

}  // namespace resident::server

#include "server/service/write_sessions.h"

#include "common/id.h"
#include "server/model/names.h"
#include "server/service/load_pipeline.h"

namespace resident::server {
namespace {

// One Acquire with a key, or to publish.
class WriteSession {
 public:
  WriteSession(TenantService& service, const AcquireCommand& command, const Placement& placement,
               RequestState& request)
      : service_(service), command_(command), placement_(placement), request_(request) {}

  Result<Grant> Run() {
    RETURN_IF_ERROR(CheckName(command_.query.name));
    if (command_.durable) RETURN_IF_ERROR(service_.blobs.CheckDurable());
    RETURN_IF_ERROR(service_.registry.CheckUndeclared(name_));
    request_.dataset = name_;
    const std::string role_key = Cat(service_.tenant.name, "/", name_);

    // It looks again once it has the role, because the previous loader may have just sealed.
    for (std::optional<KeyedMutex::Guard> role;;) {
      ASSIGN_OR_RETURN(std::optional<Grant> grant, TryToRead());
      if (grant) return *std::move(grant);
      if (role) {
        ASSIGN_OR_RETURN(const bool fetched, TryToFetch());
        if (!fetched) return GrantRole(*std::move(role));
      } else if (role = node_.loader_roles.TryLock(role_key); !role) {
        if (!command_.query.may_wait) {
          return Fail(kReplicaAbsent, "another client is loading ", Quote(name_), ".");
        }
        RETURN_IF_ERROR(node_.loader_roles.AwaitUnlocked(role_key, request_.cancellation));
      }
    }
  }

 private:
  DatasetOptions Options() const {
    return {.handle_kind = placement_.kind,
            .pinned = command_.key.empty() && !command_.durable,  // Nobody could make it again.
            .automatic = !command_.key.empty(),
            .durable = command_.durable,
            .priority = command_.hints.priority};
  }

  // Returns nothing if the data must be built, also if its replica or its durable file is gone.
  Result<std::optional<Grant>> TryToRead() {
    ASSIGN_OR_RETURN(std::optional<Grant> retried,
                     node_.leases.FindRetried(service_.tenant, name_, command_.terms));
    const DatasetPtr dataset = service_.registry.FindOrNull(name_);
    if (retried || !dataset || command_.key.empty()) return retried;

    const bool may_wait = command_.query.may_wait;
    RETURN_IF_ERROR(node_.recovery.AwaitReaders(*dataset->version->content, placement_, may_wait,
                                                request_.cancellation));
    const Content& content = *dataset->version->content;
    const bool can_load = command_.durable || service_.blobs.cache().Contains(content.id()) ||
                          node_.replicas.FindSource(content, placement_);
    const ReplicaQuery query{.device = placement_.device->id(),
                             .kind = placement_.kind,
                             .may_wait = may_wait && can_load,
                             .may_block = command_.query.may_block,
                             .may_borrow = command_.query.may_borrow};
    Result<ResidentVersion> resident = FindOrLoadReplica(service_, dataset, query, request_);
    if (resident) return GrantLease(service_, command_.terms, *std::move(resident), request_);
    const bool would_load = can_load && !may_wait;
    if (resident.error().Is(kSourceUnreadable) ||
        (resident.error().Is(kReplicaAbsent) && !would_load)) {
      return std::nullopt;
    }
    return Failure(resident.error());
  }

  // Loads and names what a client has built on another node. If it returns false this node's caller
  // must build it, and the other nodes wait for the request's bid.
  Result<bool> TryToFetch() {
    if (!node_.peers || command_.query.local || command_.key.empty()) return false;
    if (!command_.query.may_wait) {
      return Fail(kReplicaAbsent, "other nodes must be asked for ", Quote(name_), ". Use the RPC.");
    }
    LoadRequest load{.name = name_,
                     .placement = placement_,
                     .arrangement = arrangement_,
                     .cancellation = service_.NewCancellation(),
                     .built = LoadRequest::Built{command_.query.name, command_.key}};
    PeerSearch search(*node_.peers, node_.coordinator, node_.load_intents,
                      {service_.tenant.name, command_.query.name, command_.key}, request_.bid,
                      request_.cancellation, load.cancellation.token());
    auto built = search.DescribeAny();
    if (!built) return Failure(node_.ExplainStop(built.error()));
    if (!*built) return false;
    ASSIGN_OR_RETURN(load.content,
                     service_.NewContent(RandomToken(), std::move(built->value().layout)));

    const auto retention = service_.names.RetainForRequest(load.content);
    const Result<ReplicaRef> replica = LoadPipeline(service_, load, request_).Run();
    if (!replica && replica.error().Is(kSourceUnavailable)) return false;
    if (!replica) return Failure(replica.error());
    Owned<std::string> file;
    if (command_.durable) {
      ASSIGN_OR_RETURN(file, service_.blobs.Write(*load.content, *replica->View().memory));
    }
    RETURN_IF_ERROR(service_.names.Put(
        {name_, load.content, {.provenance = built->value().sighting.provenance}, Options()}));
    service_.cache_writer.Consider(load.content->id());
    fetched_ = replica->Share();
    return true;
  }

  Result<Grant> GrantRole(KeyedMutex::Guard role) {
    RETURN_IF_ERROR(service_.evictor.PromisePrivateBytes(*placement_.device, request_));
    RETURN_IF_ERROR(node_.leases.CheckBelowLimit(service_.tenant));
    ASSIGN_OR_RETURN(const ContentPtr empty, service_.NewContent(RandomToken(), {}));
    ASSIGN_OR_RETURN(
        ReplicaTable::Joined joined,
        node_.replicas.JoinOrBegin(
            {service_.tenant.name, name_, command_.key, empty, placement_, 0, arrangement_,
             service_.AudienceOf(name_, *empty, placement_), request_.reader},
            service_.tenant, request_, CancellationSource()));
    const Hints hints{command_.hints.priority, command_.hints.deadline};
    return GrantLease(
        service_, command_.terms,
        {std::make_shared<Version>(name_, 0, empty), placement_, std::move(joined.replica)},
        request_,
        std::make_shared<Draft>(std::move(role), Options(), hints, request_.bid,
                                Provenance{command_.terms.reader, command_.key}));
  }

  TenantService& service_;
  NodeState& node_ = service_.node;
  const AcquireCommand& command_;
  const Placement placement_;
  const WantedArrangement arrangement_ = ArrangementFor(placement_, command_.query.may_borrow);
  RequestState& request_;
  const std::string name_ =
      command_.key.empty()
          ? command_.query.name
          : BuiltName(command_.query.name, command_.key, command_.durable ? nullptr : &placement_);
  ReplicaRef fetched_;  // Keeps what TryToFetch has loaded until TryToRead has leased it.
};

}  // namespace

std::string BuiltName(const std::string& name, const std::string& key, const Placement* placement) {
  if (!placement) return KeyedName(name, "durable " + key);
  return KeyedName(name, Cat(placement->device->id().text, " ", Name(placement->kind), " ", key));
}

Result<Grant> AcquireToWrite(TenantService& service, const AcquireCommand& command,
                             RequestState& request) {
  const ReplicaQuery& query = command.query;
  RETURN_IF_ERROR(command.publish ? service.CheckMayChange(query.name) : service.CheckMayWrite());
  ASSIGN_OR_RETURN(const Placement placement, service.node.devices.Place(query.device, query.kind));
  return WriteSession(service, command, placement, request).Run();
}

}  // namespace resident::server

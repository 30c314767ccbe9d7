#include "server/service/acquire.h"

#include "server/service/write_sessions.h"

namespace resident::server {

Result<Grant> Acquire(TenantService& service, const AcquireCommand& command,
                      const CancellationToken& token) {
  RequestState request(command.hints, token);
  request.reader = std::make_shared<const Reader>(command.terms.reader);
  if (!command.key.empty() || command.publish) return AcquireToWrite(service, command, request);

  LeaseTable& leases = service.node.leases;
  ASSIGN_OR_RETURN(std::optional<Grant> retried,
                   leases.FindRetried(service.tenant, NameOf(command.query), command.terms));
  if (retried) return *std::move(retried);
  RETURN_IF_ERROR(leases.CheckBelowLimit(service.tenant));

  ASSIGN_OR_RETURN(ResidentVersion resident, MakeResident(service, command.query, request));
  return GrantLease(service, command.terms, std::move(resident), request);
}

Result<Grant> GrantLease(TenantService& service, const LeaseTerms& terms, ResidentVersion resident,
                         RequestState& request, std::shared_ptr<Draft> draft) {
  RETURN_IF_ERROR(service.evictor.PromisePrivateBytes(*resident.placement.device, request));
  RETURN_IF_ERROR(CheckNotCancelled(request.cancellation));

  const bool is_shared = !draft && resident.replica.View().spec.loaded_for != request.reader;
  LeaseTable& leases = service.node.leases;
  ASSIGN_OR_RETURN(Grant grant, leases.Add(service.tenant, terms, std::move(resident.version),
                                           std::move(resident.replica), std::move(draft)));
  const Device& device = *grant.placement.device;
  if (is_shared || device.is_host_cache()) {
    service.node.events.Add(
        {.kind = device.is_host_cache() ? Event::Kind::kSuspended : Event::Kind::kShared,
         .tenant = service.tenant.name,
         .dataset = grant.version->name,
         .device = device.id(),
         .size = grant.version->content->layout().size,
         .requester = {.tenant = service.tenant.name, .reader = request.reader}});
  }
  if (request.promise) {
    request.promise->Announce(/*revocable=*/true);
    leases.SetPromise(grant.id, std::move(request.promise));
  }
  return grant;
}

}  // namespace resident::server

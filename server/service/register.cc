#include "server/service/register.h"

#include "server/model/names.h"
#include "server/paging/pager.h"
#include "server/service/load_pipeline.h"
#include "server/service/open_source.h"

namespace resident::server {
namespace {

// Checks the command, and returns the places that it loads into.
Result<std::vector<Placement>> PlanRegister(const TenantService& service,
                                            const RegisterCommand& command) {
  RETURN_IF_ERROR(CheckName(command.name));
  RETURN_IF_ERROR(service.CheckMayChange(command.name));
  if (!command.options.declared) RETURN_IF_ERROR(service.registry.CheckUndeclared(command.name));
  RETURN_IF_ERROR(service.registry.CheckNotDurable(command.name));
  if (command.options.cache_bytes) RETURN_IF_ERROR(CheckCacheSize(command.options.cache_bytes));

  // A lazy Register needs no device, but one that it names must exist.
  const bool lazy = command.lazy || command.options.cache_bytes;
  const DeviceId device = lazy && command.device.text.empty() ? DeviceId{"all"} : command.device;
  ASSIGN_OR_RETURN(std::vector<Placement> placements,
                   service.node.devices.PlaceAll(device, command.options.handle_kind));
  if (lazy) placements.clear();
  return placements;
}

}  // namespace

Result<DatasetPtr> Register(TenantService& service, const RegisterCommand& command,
                            const CancellationToken& token) {
  ASSIGN_OR_RETURN(const std::vector<Placement> placements, PlanRegister(service, command));
  RequestState request({command.options.priority, command.deadline}, token);
  ASSIGN_OR_RETURN(const Registered registered,
                   RegisterSource(service, service.registry.BeginChange(command.name), command,
                                  placements, request));
  return registered.dataset;
}

Status ValidateRegister(const TenantService& service, RegisterCommand command,
                        const CancellationToken& token) {
  command.lazy = true;
  RETURN_IF_ERROR(PlanRegister(service, command));
  return CheckSource(service, command.source, token);
}

Status Unregister(TenantService& service, const std::string& name) {
  RETURN_IF_ERROR(service.CheckMayChange(name));
  RETURN_IF_ERROR(service.registry.CheckUndeclared(name));
  const bool ended_a_load = service.node.replicas.CancelUnattendedLoads(service.tenant.name, name);
  const Status removed = service.names.Remove(name);
  if (removed) service.node.events.Add({Event::Kind::kRemoved, service.tenant.name, name});
  return !removed && removed.error().Is(kDatasetNotFound) && ended_a_load ? Status() : removed;
}

Result<Registered> RegisterSource(TenantService& service, const Registry::ChangeNumber& number,
                                  const RegisterCommand& command,
                                  const std::vector<Placement>& placements, RequestState& request) {
  LoadRequest load{.name = command.name, .cancellation = service.NewCancellation()};
  const auto link =
      command.ends_with_caller ? load.cancellation.CancelWith(request.cancellation) : nullptr;

  ASSIGN_OR_RETURN(load.opened,
                   OpenSource(service, command.source, request.cancellation, load.cancellation));
  if (command.options.cache_bytes) RETURN_IF_ERROR(CheckPageable(*load.opened));

  const DatasetPtr old = service.registry.FindOrNull(command.name);
  const auto recognize = [&] {
    return service.contents.Recognize(*load.opened, old ? old->version->content : nullptr, request,
                                      load.cancellation.token());
  };
  Result<ContentIndex::Recognized> found = recognize();
  if (!found && found.error().Is(kTooManyRequests)) {
    service.names.MakeSpaceForMetadata(ContentIndex::MetadataSize(load.opened->layout()));
    found = recognize();
  }
  if (!found) return Failure(service.node.ExplainStop(found.error()));
  load.content = found->content;

  Registered registered{.retention = service.names.RetainForRequest(load.content)};
  for (const Placement& placement : placements) {
    load.placement = placement;
    load.arrangement = ArrangementFor(placement, command.may_borrow);
    RETURN_IF_ERROR(LoadPipeline(service, load, request).Run());
  }
  RETURN_IF_ERROR(CheckNotCancelled(load.cancellation.token())
                      .transform_error(std::bind_front(&NodeState::ExplainStop, &service.node)));
  ASSIGN_OR_RETURN(registered.dataset,
                   service.names.Put(number, {command.name, load.content, found->sighting,
                                              command.options, placements, command.min_version}));
  service.cache_writer.Consider(load.content->id());
  return registered;
}

}  // namespace resident::server

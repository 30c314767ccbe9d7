#include "server/catalog/catalog.h"

#include "server/model/names.h"
#include "server/paging/pager.h"

namespace resident::server {

Result<std::unique_ptr<Catalog>> Catalog::Open(Pool& pool, const Options& options) {
  ASSIGN_OR_RETURN(std::unique_ptr<MetadataStore> store,
                   MetadataStore::Open(options.state_directory));
  ASSIGN_OR_RETURN(const std::vector<Registration> stored, store->ReadAll());
  pool.replicas.Enroll(options.tenant);
  std::unique_ptr<Catalog> catalog(new Catalog(pool, std::move(store), options));
  for (const Registration& registration : stored) {
    catalog->registry_.Restore(registration);
    if (registration.has_no_source() || registration.options.copied) continue;
    catalog->recognizer_.Remember({registration.version->content, registration.sighting});
  }
  catalog->vault_.RemoveUnnamed();
  return catalog;
}

Catalog::Catalog(Pool& pool, std::unique_ptr<MetadataStore> store, const Options& options)
    : tenant_(options.tenant),
      threads_(options.threads),
      bounds_(options.bounds),
      commons_(options.commons),
      peers_(options.peers),
      devices_(pool.devices),
      replicas_(pool.replicas),
      returning_(pool.returning),
      bids_(pool.bids),
      loader_(options.threads),
      store_(std::move(store)),
      vault_(*store_, tenant_, options.state_directory, options.state_is_chosen),
      admission_(tenant_, pool.rooms, replicas_),
      registry_(*store_, vault_, replicas_),
      recognizer_(loader_, stopping_.token()),
      drafts_(pool.drafting, registry_, vault_, replicas_, admission_) {}

Result<std::shared_ptr<const Dataset>> Catalog::Register(const RegisterCommand& command,
                                                         const Patience& patience) {
  ASSIGN_OR_RETURN(const std::vector<Placement> placements, Plan(command));
  Demand demand({command.options.priority, command.deadline}, patience);
  ASSIGN_OR_RETURN(const Admitted admitted, Admit(registry_.Begin(), command, placements, demand));
  return admitted.dataset;
}

Status Catalog::Unregister(const std::string& name) {
  RETURN_IF_ERROR(CheckMayChange(name));
  RETURN_IF_ERROR(registry_.CheckUndeclared(name));
  return registry_.Remove(name, [&](const Dataset&) { return registry_.CheckUndeclared(name); });
}

Status Catalog::Validate(const RegisterCommand& command) const {
  RegisterCommand lazy = command;
  lazy.lazy = true;
  RETURN_IF_ERROR(Plan(lazy));
  return CheckSource(command.source);
}

Status Catalog::CheckSource(const Source& source) const {
  RETURN_IF_ERROR(CheckMayWrite());
  RETURN_IF_ERROR(OpenedSource::Open(source, bounds_, stopping_.token()));
  return {};
}

Status Catalog::Withdraw(const std::string& name) {
  const Status removed = registry_.Remove(name, [](const Dataset& dataset) -> Status {
    if (dataset.options.declared) return {};
    return Fail(kDatasetNotFound, "it is not declared");
  });
  return removed || removed.error().Is(kDatasetNotFound) ? Status() : removed;
}

Result<Grant> Catalog::Acquire(AcquireCommand command, const Patience& patience) {
  command.terms.tenant = tenant_.name;
  if (command.terms.lifeline) command.terms.lifeline->tenant = tenant_.name;
  const bool offers = !command.key.empty() || command.publish;
  if (offers || command.source) {
    RETURN_IF_ERROR(command.publish ? CheckMayChange(command.name) : CheckMayWrite());
  }
  Demand demand(command.hints, patience);
  Result<Grant> grant = offers                  ? Offer(command, demand)
                        : Borrows(command.name) ? Borrow(command, demand)
                                                : Lend(command, demand);
  if (grant && demand.pledge) {
    demand.pledge->Announce(/*outlasts_this=*/false);
    replicas_.Attach(grant->id, std::move(demand.pledge));
  }
  return grant;
}

Result<std::shared_ptr<const Dataset>> Catalog::Prefetch(AcquireCommand command,
                                                         const Patience& patience) {
  const Replicas::Lifeline lifeline = replicas_.OpenLifeline(tenant_.name);
  command.terms = {.lifeline = lifeline.get()};
  command.hints.prefetch = true;
  ASSIGN_OR_RETURN(const Grant grant, Acquire(command, patience));
  return Find(grant.version->name);
}

Result<uint64_t> Catalog::Evict(const std::string& name, const DeviceId& device, HandleKind kind,
                                bool force) {
  RETURN_IF_ERROR(CheckMayChange(name));
  ASSIGN_OR_RETURN(const std::shared_ptr<const Dataset> dataset, registry_.Find(name));
  ASSIGN_OR_RETURN(const Device* only, device.text.empty() ? nullptr : devices_.Find(device));
  ASSIGN_OR_RETURN(const uint64_t freed, replicas_.Evict(*dataset->version, only, kind, force));
  ForgetIfSpent(*dataset);
  return freed;
}

void Catalog::Prune() {
  for (const auto& dataset : registry_.All()) ForgetIfSpent(*dataset);
  recognizer_.Prune();
}

Result<Grant> Catalog::Lend(const AcquireCommand& command, Demand& demand) {
  const std::string name = command.source ? AutomaticName(*command.source) : command.name;
  ASSIGN_OR_RETURN(std::optional<Grant> earlier, replicas_.Regrant(name, command.terms));
  if (earlier) return *std::move(earlier);

  Admitted admitted;
  std::shared_ptr<const Dataset>& dataset = admitted.dataset;
  if (command.source) {
    ASSIGN_OR_RETURN(const Placement placement, devices_.Place(command.device, command.kind));
    const RegisterCommand automatic{
        name, *command.source, {}, {.automatic = true, .priority = command.hints.priority}};
    const std::vector<Placement> at_once(command.early || command.paged ? 0 : 1, placement);
    ASSIGN_OR_RETURN(admitted, Admit(registry_.Begin(), automatic, at_once, demand));
  } else {
    ASSIGN_OR_RETURN(dataset, Look(command));
  }
  Result<Grant> grant = AcquireFrom(*dataset, command, demand);
  while (!grant) {  // The name may have been replaced or removed, and a durable file with it.
    const bool is_unreadable = grant.error().Is(kSourceUnreadable) && dataset->options.durable;
    if (is_unreadable) registry_.AwaitChange();
    const auto now = command.source ? registry_.Find(name) : Look(command);
    if (!now && is_unreadable) return Failure(now.error());
    if (!now || (*now)->version == dataset->version) break;
    dataset = *now;
    grant = AcquireFrom(*dataset, command, demand);
  }
  // Nobody can register a declared name again, so here that is done for the reader.
  if (grant || !dataset->options.declared || !grant.error().Is(kSourceChanged)) return grant;
  ASSIGN_OR_RETURN(dataset, Refresh(name, demand));
  return AcquireFrom(*dataset, command, demand);
}

Result<Grant> Catalog::Offer(const AcquireCommand& command, Demand& demand) {
  ASSIGN_OR_RETURN(const Placement placement, devices_.Place(command.device, command.kind));
  const auto read = [&](const Dataset& dataset) {
    return AcquireFrom(dataset,
                       {.device = placement.device->id(),
                        .kind = placement.kind,
                        .terms = command.terms,
                        .may_wait = command.may_wait && command.durable},
                       demand);
  };
  Drafts::Offer offer{command.name,  command.key,      placement,       command.terms,
                      command.hints, command.may_wait, command.durable, read};
  if (peers_ && !command.local && !command.key.empty()) {
    offer.fetch = [&] { return FetchBuilt(offer, demand); };
  }
  return drafts_.Acquire(offer, demand);
}

Result<Grant> Catalog::AcquireFrom(const Dataset& dataset, const AcquireCommand& command,
                                   Demand& demand) {
  ASSIGN_OR_RETURN(const auto version, dataset.VersionNumbered(command.version));
  const HandleKind usual =
      command.early || command.paged ? HandleKind() : dataset.options.handle_kind;
  ASSIGN_OR_RETURN(const Placement placement, devices_.Place(command.device, command.kind, usual));
  if (demand.urgency.priority == 0) demand.urgency.priority = dataset.options.priority;
  Replicas::Order order{version->name, version->content, placement, {}, demand, tenant_.name};
  if (command.may_wait) {
    order.load = [&](LoadState& errand) {
      return Reload(dataset, *version,
                    {version->name, version->content, placement, demand, errand});
    };
  }
  if (command.early) MakeEarly(order, dataset, version, *command.early);
  if (command.paged) RETURN_IF_ERROR(MakePaged(order, dataset, *version, command, demand));
  const auto explain = [&](const Error& error) {
    const uint64_t size =
        command.paged ? order.placement.cache_bytes : version->content->layout().size;
    return admission_.CannotFit(error, version->name, size, *placement.device, demand).error();
  };
  // A load makes room for the private bytes too. Without one, that must not come from this replica.
  // Nor may a load that ends on another thread find the replica unwanted.
  Replicas::Claim claim;
  if (demand.private_bytes > 0 || command.early) {
    claim = replicas_.NewClaim(version->content,
                               {.pinned = true, .cache_bytes = order.placement.cache_bytes});
  }
  if (demand.private_bytes > 0) {
    RETURN_IF_ERROR(replicas_.Load(order).transform_error(explain));
    RETURN_IF_ERROR(admission_.Reserve(*placement.device, demand));
  }
  return replicas_.Acquire(order, version, command.terms).transform_error(explain);
}

// Registers a name again as it is, unless another change of it comes first.
Result<std::shared_ptr<const Dataset>> Catalog::Refresh(const std::string& name,
                                                        const Demand& reader) {
  const Registry::Turn turn = registry_.LatestTurn(name);
  ASSIGN_OR_RETURN(const auto old, registry_.Find(name));
  Demand demand({}, reader.patience);  // Its private bytes are not for these devices.
  demand.urgency = reader.urgency;
  const auto admitted =
      Admit(turn, {name, old->sighting.source, {}, old->options}, old->preloaded, demand);
  if (admitted) return admitted->dataset;
  return admitted.error().Is(kSuperseded) ? registry_.Find(name) : Failure(admitted.error());
}

// Where a Register loads.
Result<std::vector<Placement>> Catalog::Plan(const RegisterCommand& command) const {
  RETURN_IF_ERROR(CheckName(command.name));
  RETURN_IF_ERROR(CheckMayChange(command.name));
  if (!command.options.declared) RETURN_IF_ERROR(registry_.CheckUndeclared(command.name));
  RETURN_IF_ERROR(registry_.CheckNotDurable(command.name));
  if (command.options.cache_bytes) RETURN_IF_ERROR(CheckCacheSize(command.options.cache_bytes));
  // A lazy Register needs no device, but one that it names must exist.
  const bool lazy = command.lazy || command.options.cache_bytes;
  const DeviceId device = lazy && command.device.text.empty() ? DeviceId{"all"} : command.device;
  ASSIGN_OR_RETURN(auto placements, devices_.PlaceAll(device, command.options.handle_kind));
  if (lazy) placements.clear();
  return placements;
}

// Nothing is stored or visible until every load has succeeded. On a failure the claim goes, and
// takes with it the replicas that no name wants.
Result<Catalog::Admitted> Catalog::Admit(Registry::Turn turn, const RegisterCommand& command,
                                         const std::vector<Placement>& placements, Demand& demand) {
  ASSIGN_OR_RETURN(OpenedSource opened,
                   OpenedSource::Open(command.source, bounds_, stopping_.token()));
  const auto inspection = std::make_shared<const OpenedSource>(std::move(opened));
  if (command.options.cache_bytes) RETURN_IF_ERROR(CheckPageable(*inspection));
  const auto previous = registry_.Find(command.name).transform([](const auto& dataset) {
    return dataset->version->content;
  });
  ASSIGN_OR_RETURN(const Recognizer::Recognized found,
                   recognizer_.Recognize(*inspection, previous.value_or(nullptr), demand));

  Admitted admitted{.claim = replicas_.NewClaim(found.content, {.pinned = true})};
  for (const Placement& placement : placements) {
    const auto load = [&](LoadState& errand) {
      return LoadFirst(
          inspection, found.sighting,
          {command.name, found.content, placement, demand, errand, placements.size() > 1});
    };
    const Status loaded =
        replicas_.Load({command.name, found.content, placement, load, demand, tenant_.name});
    if (loaded) continue;
    return admission_.CannotFit(loaded.error(), command.name, inspection->layout().size,
                                *placement.device, demand);
  }
  const bool declared = command.options.declared;
  if (declared) RETURN_IF_ERROR(Check(demand.patience));  // It may have been edited away.
  ASSIGN_OR_RETURN(admitted.dataset,
                   registry_.Put(turn, command.name, found.content, found.sighting, command.options,
                                 declared ? placements : std::vector<Placement>()));
  return admitted;
}

void Catalog::ForgetIfSpent(const Dataset& dataset) {
  const auto spent = [this](const Dataset& now) -> Status {
    const bool transient = now.options.automatic && !now.options.durable;
    const Content& content = *now.version->content;
    if (transient && !replicas_.IsExpected(content) && replicas_.Report(content).empty()) return {};
    return Fail(kReplicaInUse);
  };
  // If the store fails, the name stays until the next try and does no harm.
  if (spent(dataset)) std::ignore = registry_.Remove(dataset.version->name, spent);
}

}  // namespace resident::server

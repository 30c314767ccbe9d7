#include "server/catalog/drafts.h"

#include "server/formats/client_layout.h"
#include "server/model/names.h"

namespace resident::server {

struct Draft {
  Turns::Turn turn;
  DatasetOptions options;
  Hints hints;  // For Allocate.
  std::shared_ptr<const Stamp> bid;
};

namespace {

std::shared_ptr<const Version> Unnumbered(const std::string& name, Layout layout) {
  return std::make_shared<Version>(name, 0,
                                   std::make_shared<Content>(RandomToken(), std::move(layout)));
}

}  // namespace

std::string Drafts::Offer::DatasetName() const {
  if (key.empty()) return name;
  if (durable) return KeyedName(name, "durable " + key);
  // Two loaders need not write the same bytes, so each placement has a dataset of its own.
  return KeyedName(name, Cat(placement.device->id().text, " ", Name(placement.kind), " ", key));
}

DatasetOptions Drafts::Offer::Options() const {
  return {.handle_kind = placement.kind,
          .pinned = key.empty() && !durable,  // Nobody could make it again.
          .automatic = !key.empty(),
          .durable = durable,
          .priority = hints.priority};
}

Result<Grant> Drafts::Acquire(const Offer& offer, Demand& demand) {
  RETURN_IF_ERROR(CheckName(offer.name));
  if (offer.durable) RETURN_IF_ERROR(vault_.CheckDurable());
  const std::string name = offer.DatasetName();
  RETURN_IF_ERROR(registry_.CheckUndeclared(name));
  const std::string role = Cat(offer.terms.tenant, "/", name);

  // The replica is looked for again with the turn in hand: the loader before may have just sealed.
  for (std::optional<Turns::Turn> turn;;) {
    ASSIGN_OR_RETURN(std::optional<Grant> grant, TryToRead(name, offer, demand.patience));
    if (grant) return *std::move(grant);
    if (turn) {
      ASSIGN_OR_RETURN(const auto fetched, offer.fetch ? offer.fetch() : nullptr);
      if (fetched) continue;
      RETURN_IF_ERROR(admission_.Reserve(*offer.placement.device, demand));
      RETURN_IF_ERROR(Check(demand.patience));
      const Hints hints{offer.hints.priority, offer.hints.deadline};
      return replicas_.Appoint(
          Unnumbered(name, {}), offer.placement, offer.key,
          std::make_shared<Draft>(*std::move(turn), offer.Options(), hints, demand.bid),
          offer.terms);
    }
    turn = turns_.TryToTake(role);
    if (turn) continue;
    if (!offer.may_wait)
      return Fail(kReplicaAbsent, "another client is loading ", Quote(name), ".");
    RETURN_IF_ERROR(turns_.Await(role, demand.patience));
  }
}

Result<Grant> Drafts::Allocate(const LeaseId& id, std::vector<Tensor> tensors,
                               const Patience& patience) {
  ASSIGN_OR_RETURN(Layout layout, LayoutFromClient(std::move(tensors)));
  ASSIGN_OR_RETURN(const Exclusive call, Take(id));
  const auto& [version, allocated, placement, draft, early] = call.leased;
  if (!draft) return Fail(kInvalidArgument, "only a loader can allocate, and this is a reader.");
  if (allocated) {
    if (version->content->layout() == layout) return replicas_.Revise(id, version, allocated);
    return Fail(kInvalidArgument, "the lease has memory for other tensors. Acquire anew.");
  }
  Demand demand(draft->hints, patience);
  LoadState errand(demand.urgency);
  auto memory = admission_.Allot(placement, layout.size, errand, demand);
  if (!memory) {
    return admission_.CannotFit(memory.error(), version->name, layout.size, *placement.device,
                                demand);
  }
  return replicas_.Revise(id, Unnumbered(version->name, std::move(layout)), *std::move(memory));
}

Result<Grant> Drafts::Seal(const LeaseId& id, const Finish& finish) {
  ASSIGN_OR_RETURN(const Exclusive call, Take(id));
  const auto& [unsealed, memory, placement, draft, early] = call.leased;
  if (!draft) return replicas_.Renew(id, std::nullopt);  // A retry.
  if (!memory) return Fail(kInvalidArgument, "there is nothing to seal. Allocate first.");

  Layout layout = unsealed->content->layout();
  ASSIGN_OR_RETURN(layout.metadata, MetadataFromClient(finish.metadata));
  const uint64_t digest_size = BlocksIn(layout.size) * sizeof(Hash);
  if (finish.digest && finish.digest->size() != digest_size) {
    return Fail(kInvalidArgument, "the digest must have ", digest_size, " bytes.");
  }
  const std::shared_ptr<const Version> version = Unnumbered(unsealed->name, std::move(layout));

  RETURN_IF_ERROR(memory->Seal());
  Owned<std::string> file;
  if (draft->options.durable) {
    ASSIGN_OR_RETURN(file, vault_.Write(*version->content, *memory));
  } else if (finish.digest) {
    version->content->Confirm(DigestFrom(*finish.digest));
  }
  RETURN_IF_ERROR(replicas_.Revise(id, version, memory));
  return replicas_.Publish(id, [&] {
    return registry_.Put(registry_.Begin(), version->name, version->content, {}, draft->options)
        .transform([](const auto& dataset) { return dataset->version; });
  });
}

Result<Drafts::Exclusive> Drafts::Take(const LeaseId& id) {
  Exclusive call;
  ASSIGN_OR_RETURN(call.turn, calls_.Take(id.text, {}));
  ASSIGN_OR_RETURN(call.leased, replicas_.Find(id));
  return call;
}

Result<std::optional<Grant>> Drafts::TryToRead(const std::string& name, const Offer& offer,
                                               const Patience& patience) {
  ASSIGN_OR_RETURN(std::optional<Grant> earlier, replicas_.Regrant(name, offer.terms));
  const Result<std::shared_ptr<const Dataset>> dataset = registry_.Find(name);
  if (earlier || !dataset || offer.key.empty()) return earlier;
  RETURN_IF_ERROR(replicas_.AwaitReturn(*(*dataset)->version->content, offer.placement,
                                        offer.may_wait, patience));
  Result<Grant> grant = offer.read(**dataset);
  // What is not resident is built again, and so is what the vault has lost.
  if (!grant && grant.error().Is(offer.durable ? kSourceUnreadable : kReplicaAbsent)) {
    return std::nullopt;
  }
  return grant;
}

}  // namespace resident::server

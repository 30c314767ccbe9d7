// The part of Catalog that takes up other nodes' datasets. docs/cluster.md gives the rules.
#include <algorithm>

#include "server/catalog/catalog.h"
#include "server/model/names.h"

namespace resident::server {
namespace {

// The version that a name has in the cluster, or null. Of equals, the last.
const Holding* Latest(const std::vector<Holding>& holdings) {
  Stamp removed = 0;
  for (const Holding& holding : holdings) removed = std::max(removed, holding.removed);
  const Holding* latest = nullptr;
  for (const Holding& holding : holdings) {
    if (holding.content.empty() || (holding.copied && holding.made <= removed)) continue;
    if (latest && std::tie(holding.made, holding.content) < std::tie(latest->made, latest->content))
      continue;
    latest = &holding;
  }
  return latest;
}

Failure NoNodeHas(const Error& here, size_t unanswered) {
  return Reword(here, here.message, " No other node has it either",
                unanswered ? Cat(", but ", Count(unanswered, "node"), " did not answer.") : ".");
}

}  // namespace

// A node may die or move on between its two answers, and another call may come first here.
Result<std::shared_ptr<const Dataset>> Catalog::Resolve(const std::string& name, bool thorough) {
  constexpr int kTries = 8;
  for (int tries = 1;; ++tries) {
    if (!IsClusters(name)) return Find(name);
    auto dataset = Follow(name, thorough);
    if (dataset || tries == kTries) return dataset;
    if (!dataset.error().Is(kSuperseded) && !dataset.error().Is(kSourceUnavailable)) return dataset;
  }
}

// Whether other nodes decide what the name means here.
bool Catalog::IsClusters(const std::string& name) const {
  if (!peers_) return false;
  if (const auto known = registry_.Find(name); known && !(*known)->options.copied) return false;
  return CheckName(name) && !IsShared(name) && registry_.CheckUndeclared(name);
}

Result<std::shared_ptr<const Dataset>> Catalog::Look(const AcquireCommand& command) {
  if (command.local || !IsClusters(command.name)) return registry_.Find(command.name);
  if (command.may_wait) return Resolve(command.name);
  return Fail(kReplicaAbsent, "other nodes must be asked for ", Quote(command.name),
              ". Use the RPC.");
}

Result<std::shared_ptr<const Dataset>> Catalog::Follow(const std::string& name, bool thorough) {
  std::shared_ptr<const Dataset> seen = registry_.Find(name).value_or(nullptr);
  if (seen && !seen->options.copied) return seen;
  const Stamp removed = store_->LastRemoval(name);
  const bool is_here = seen && !replicas_.Report(*seen->version->content).empty();
  const Query query{.tenant = tenant_.name, .name = name};
  Survey survey = peers_->Locate(query, /*thorough=*/false);
  if (thorough && !is_here && !Latest(survey.holdings)) survey = peers_->Locate(query, thorough);

  // A copy counts while it is here, or while a node that has it may only be out of reach.
  Holding& own = survey.holdings.emplace_back(Holding{.copied = true, .removed = removed});
  if (is_here || (seen && survey.unanswered > 0)) {
    own.content = seen->version->content->id();
    own.made = seen->made;
  }
  if (const Holding* latest = Latest(survey.holdings)) {
    const bool is_seen =
        seen && latest->content == seen->version->content->id() && latest->made == seen->made;
    return is_seen ? seen : Copy(*latest, seen.get());
  }
  if (seen) {
    const auto is_unchanged = [&](const Dataset& now) -> Status {
      if (now.version == seen->version && now.options.copied) return {};
      return Fail(kSuperseded, Quote(name), " keeps changing. Try again.");
    };
    RETURN_IF_ERROR(registry_.Remove(name, is_unchanged));
  }
  const auto gone = registry_.Find(name);
  return gone ? gone : NoNodeHas(gone.error(), survey.unanswered);
}

// A copy keeps its content's id, by which all nodes know that they have the same.
Result<std::shared_ptr<const Dataset>> Catalog::Copy(const Holding& holding, const Dataset* seen) {
  ASSIGN_OR_RETURN(Description theirs, peers_->Describe(tenant_.name, holding,
                                                        /*with_digest=*/false, stopping_.token()));
  std::shared_ptr<Content> content = registry_.FindContent(holding.content);
  if (!content) content = std::make_shared<Content>(holding.content, std::move(theirs.layout));
  if (theirs.digest) content->Confirm(*theirs.digest);
  return registry_.PutCopy({std::make_shared<Version>(holding.name, holding.version, content),
                            std::move(theirs.sighting),
                            {.copied = true, .priority = theirs.priority},
                            holding.made},
                           seen);
}

// Null if it is for this node's caller to build. The other nodes then wait for the demand's bid.
Result<std::shared_ptr<const Dataset>> Catalog::FetchBuilt(const Drafts::Offer& offer,
                                                           Demand& demand) {
  const std::string name = offer.DatasetName();
  if (!offer.may_wait) {
    return Fail(kReplicaAbsent, "other nodes must be asked for ", Quote(name), ". Use the RPC.");
  }
  Supply supply = SupplyOf({.query = {.name = offer.name, .key = offer.key}}, demand);
  const auto fetch = [&]() -> Result<std::shared_ptr<const Dataset>> {
    RETURN_IF_ERROR(supply.Next());
    const std::shared_ptr<Content> content = supply.content();
    const Replicas::Claim claim = replicas_.NewClaim(content, {.pinned = true});
    Owned<std::string> file;
    const auto load = [&](LoadState& errand) -> Loaded {
      ASSIGN_OR_RETURN(auto memory, Load(supply, {name, content, offer.placement, demand, errand}));
      if (offer.durable) {
        ASSIGN_OR_RETURN(file, vault_.Write(*content, *memory));
      }
      return memory;
    };
    const Status loaded =
        replicas_.Load({name, content, offer.placement, load, demand, tenant_.name, offer.key});
    if (!loaded) {
      return admission_.CannotFit(loaded.error(), name, content->layout().size,
                                  *offer.placement.device, demand);
    }
    return registry_.Put(registry_.Begin(), name, content, {}, offer.Options());
  };
  auto dataset = fetch();
  return !dataset && dataset.error().Is(kSourceUnavailable) ? nullptr : dataset;
}

}  // namespace resident::server

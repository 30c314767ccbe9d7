#include "server/service/resolve_name.h"

#include "server/cluster/latest_holding.h"
#include "server/model/names.h"

namespace resident::server {
namespace {

// A copy keeps its content's id, by which all nodes know that they have the same bytes.
Result<DatasetPtr> CopyFrom(TenantService& service, const Holding& holding,
                            const DatasetPtr& seen) {
  ASSIGN_OR_RETURN(Description theirs,
                   service.node.peers->Describe(service.tenant.name, holding, /*with_digest=*/false,
                                                service.node.stopping.token()));
  ContentPtr content = service.contents.Find(holding.content);
  if (!content || content->has_unknown_layout()) {
    ASSIGN_OR_RETURN(content, service.NewContent(holding.content, std::move(theirs.layout)));
  }
  if (theirs.digest) content->ConfirmDigest(*theirs.digest);
  const Registration copy{std::make_shared<Version>(holding.name, holding.version, content),
                          std::move(theirs.sighting),
                          {.copied = true, .priority = theirs.priority},
                          holding.made};
  return service.names.ReplaceCopy(holding.name, seen, &copy);
}

Result<DatasetPtr> FollowCluster(TenantService& service, const std::string& name) {
  Peers& peers = *service.node.peers;
  DatasetPtr seen = service.registry.FindOrNull(name);
  if (seen && !seen->options.copied) return seen;
  const Stamp removed = service.store->LastRemoval(name);
  const bool is_here = seen && service.node.replicas.IsInUse(*seen->version->content);

  const PeerQuery query{.tenant = service.tenant.name, .name = name};
  PeerAnswers answers = peers.Locate(query);
  if (!is_here && !LatestHolding(answers.holdings) && peers.Discover()) {
    answers = peers.Locate(query);
  }

  // This node's copy counts while it is resident, or while its owner may only be out of reach.
  Holding& own = answers.holdings.emplace_back(Holding{.copied = true, .removed = removed});
  if (is_here || (seen && answers.unanswered > 0)) {
    own.content = seen->version->content->id();
    own.made = seen->made;
  }

  if (const Holding* latest = LatestHolding(answers.holdings)) {
    const bool is_seen =
        seen && latest->content == seen->version->content->id() && latest->made == seen->made;
    return is_seen ? seen : CopyFrom(service, *latest, seen);
  }
  if (seen) RETURN_IF_ERROR(service.names.ReplaceCopy(name, seen, nullptr));
  const Result<DatasetPtr> here = service.registry.Find(name);
  if (here) return here;
  return Reword(here.error(), here.error().message, " No other node has it either",
                answers.unanswered
                    ? Cat(", but ", Count(answers.unanswered, "node"), " did not answer.")
                    : ".");
}

}  // namespace

bool IsClusterName(const TenantService& service, const std::string& name) {
  if (!service.node.peers) return false;
  const Result<DatasetPtr> known = service.registry.Find(name);
  if (known && !(*known)->options.copied) return false;
  return CheckName(name) && !service.IsShared(name) && service.registry.CheckUndeclared(name);
}

// It tries again if a node dies or moves on between its two answers, or another call comes first.
Result<DatasetPtr> ResolveName(TenantService& service, const std::string& name) {
  constexpr int kMaxTries = 8;
  for (int tries = 1;; ++tries) {
    if (!IsClusterName(service, name)) return service.Find(name);
    Result<DatasetPtr> dataset = FollowCluster(service, name);
    if (dataset || tries == kMaxTries) return dataset;
    if (!dataset.error().Is(kSuperseded) && !dataset.error().Is(kSourceUnavailable)) return dataset;
  }
}

}  // namespace resident::server

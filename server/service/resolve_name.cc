#include "server/service/resolve_name.h"

#include "server/cluster/holder_finder.h"
#include "server/cluster/latest_holding.h"
#include "server/model/names.h"

namespace resident::server {
namespace {

// A copy keeps its content's id, by which all nodes know that they have the same bytes.
Result<DatasetPtr> CopyFrom(TenantService& service, const Holding& holding,
                            const DatasetPtr& seen) {
  ASSIGN_OR_RETURN(Description theirs,
                   service.node.peers->Describe(service.tenant.name, holding, /*with_digest=*/false,
                                                service.stopping.token()));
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

Result<DatasetPtr> AskAllPeers(TenantService& service, const std::string& name,
                               const DatasetPtr& seen) {
  Peers& peers = *service.node.peers;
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

// While no node that has the recorded version answers, readers get the copy that this node has.
Result<DatasetPtr> FollowRecord(TenantService& service, const std::string& name,
                                const DatasetPtr& seen, const NameRecord& record) {
  if (record.content.empty()) {
    return Fail(kDatasetNotFound, Quote(name),
                " is a Dataset in Kubernetes, but has no version yet: ",
                record.failure.empty() ? "see `kubectl describe dataset`." : record.failure);
  }
  if (seen && (seen->version->content->id() == record.content || record.is_being_read_here))
    return seen;

  HolderFinder finder(*service.node.peers, service.node.coordinator,
                      {.tenant = service.tenant.name, .name = name, .content = record.content});
  do {
    for (Holding& holding : finder.AskNext().holdings) {
      if (holding.content != record.content) continue;
      holding.version = record.version;
      return CopyFrom(service, holding, seen);
    }
  } while (finder.has_more());
  if (seen) return seen;
  return Fail(kSourceUnavailable, "no node that has ", Quote(name),
              " answers. See `resident ls --cluster`.");
}

Result<DatasetPtr> FollowCluster(TenantService& service, const std::string& name) {
  DatasetPtr seen = service.registry.FindOrNull(name);
  if (seen && !seen->options.copied) return seen;
  const Coordinator* coordinator = service.node.coordinator;
  if (!coordinator) return AskAllPeers(service, name, seen);
  if (const auto record = coordinator->FindName(service.tenant.name, name))
    return FollowRecord(service, name, seen, *record);

  const Status connected = coordinator->CheckConnected();
  if (seen && !connected) return seen;
  Result<DatasetPtr> found = AskAllPeers(service, name, seen);
  if (found || connected) return found;
  return Reword(found.error(), found.error().message,
                " That may be out of date: ", connected.error().message);
}

}  // namespace

bool IsClusterName(const TenantService& service, const std::string& name) {
  if (!service.node.peers) return false;
  const Result<DatasetPtr> known = service.registry.Find(name);
  if (known && !(*known)->options.copied) return false;
  return CheckName(name) && !service.IsShared(name) && service.registry.CheckUndeclared(name);
}

DatasetPtr FindCurrentCopy(const TenantService& service, const std::string& name) {
  const Coordinator* coordinator = service.node.coordinator;
  const DatasetPtr copy = coordinator ? service.registry.FindOrNull(name) : nullptr;
  const auto record = copy ? coordinator->FindName(service.tenant.name, name) : std::nullopt;
  return record && record->content == copy->version->content->id() ? copy : nullptr;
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

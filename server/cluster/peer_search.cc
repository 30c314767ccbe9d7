#include "server/cluster/peer_search.h"

#include <algorithm>
#include <random>

namespace resident::server {

namespace {

// A node that has died may have fed others, whose copies take a moment to reach the records.
constexpr std::chrono::seconds kTimeToReplaceAHolder{10};

}  // namespace

PeerSearch::PeerSearch(Peers& peers, Coordinator* coordinator, LoadIntents& intents,
                       PeerQuery query, Bid& bid, CancellationToken caller,
                       CancellationToken transfer)
    : peers_(peers),
      coordinator_(coordinator),
      intents_(intents),
      query_(std::move(query)),
      bid_(bid),
      caller_(std::move(caller)),
      transfer_(std::move(transfer)) {}

Result<std::optional<Description>> PeerSearch::DescribeAny() {
  for (bool waited = true; waited;) {
    RETURN_IF_ERROR(AskNodes());
    for (const Holding& holding : answers_.holdings) {
      if (!IsUsable(holding)) continue;
      auto description = peers_.Describe(query_.tenant, holding, /*with_digest=*/true, transfer_);
      if (description) return *std::move(description);
      MarkFailed(holding, 0, description.error());
    }
    ASSIGN_OR_RETURN(waited, WaitOrWin());
  }
  return std::nullopt;
}

Result<OpenedSourcePtr> PeerSearch::OpenResident(ExpectedBytes& expected) {
  for (bool waited = true; waited;) {
    RETURN_IF_ERROR(AskNodes());
    for (const Holding& holding : answers_.holdings) {
      if (holding.busy) busy_addresses_.insert(holding.address);
      if (!holding.resident || busy_addresses_.contains(holding.address)) continue;
      if (OpenedSourcePtr opened = TryOpen(holding, expected)) {
        bid_ = nullptr;  // This node will not read the origin, so nobody need wait for it.
        claim_ = nullptr;
        return opened;
      }
    }
    ASSIGN_OR_RETURN(waited, WaitOrWin());
  }
  return nullptr;
}

OpenedSourcePtr PeerSearch::OpenThroughOwner(ExpectedBytes& expected) {
  for (const Holding& holding : answers_.holdings) {
    if (!holding.loadable) continue;
    if (OpenedSourcePtr opened = TryOpen(holding, expected)) return opened;
  }
  return nullptr;
}

Status PeerSearch::Report(const Status& outcome, uint64_t bytes) {
  if (outcome) {
    peers_.Report(query_.tenant, opened_, bytes, {});
    return {};
  }
  RETURN_IF_ERROR(CheckNotCancelled(transfer_));
  const Error& error = outcome.error();
  if (error.Is(kTooManyRequests)) {
    if (bytes > 0) peers_.Report(query_.tenant, opened_, bytes, {});
    busy_addresses_.insert(opened_.address);
  } else if (error.Is(kSourceChanged)) {
    MarkFailed(opened_, bytes,
               Reword(error, "its bytes differ from the digest. Verify it there.").error());
  } else if (IsSourceError(error)) {
    MarkFailed(opened_, bytes, error, /*may_only_be_slow=*/bytes > 0);
  } else {
    return outcome;
  }
  return {};
}

std::string PeerSearch::DescribeFailures() const {
  const size_t unanswered = answers_.unanswered;
  return (unanswered ? Cat(" ", Count(unanswered, "node"), " did not answer.") : "") +
         last_failure_;
}

// Places this node's bid, and asks the others for theirs and for what they have. The nodes that
// have sent the least come first, so that each new copy takes its share of the work.
Status PeerSearch::AskNodes() {
  RETURN_IF_ERROR(CheckNotCancelled(transfer_));
  if (!bid_) bid_ = intents_.Place(query_, StampNow());
  answers_ = finder_.AskNext();
  const auto can_send = [this](const Holding& holding) {
    return holding.resident && IsUsable(holding);
  };
  if (std::ranges::any_of(answers_.holdings, can_send)) holder_seen_ = Now();
  std::ranges::shuffle(answers_.holdings, std::minstd_rand(std::random_device{}()));
  std::ranges::stable_sort(answers_.holdings, {}, [](const Holding& holding) {
    return std::pair(holding.fed_nodes, holding.sent_bytes);
  });
  return {};
}

// Pauses and returns true if another node is worth waiting for. Otherwise this node's bid wins.
Result<bool> PeerSearch::WaitOrWin() {
  constexpr Duration kLongestPause = std::chrono::milliseconds(250);
  if (!MustWait()) {
    RETURN_IF_ERROR(CheckNotCancelled(transfer_));
    if (claim_ || !coordinator_) {
      // The claim lasts as long as the bid, which the request keeps until the data has its name.
      const auto both = std::make_shared<std::pair<Bid, Claim>>(
          intents_.Place(query_, LoadIntents::kWon), std::move(claim_));
      bid_ = Bid(both, both->first.get());
      return false;
    }
    claim_ = coordinator_->TryClaim(query_);
    if (claim_) return true;  // The node that had the claim before may have just loaded the data.
  }
  busy_addresses_.clear();
  if (!SleepFor(std::exchange(pause_, std::min(2 * pause_, kLongestPause)), caller_)) {
    return Cancelled();
  }
  return true;
}

bool PeerSearch::MustWait() const {
  if (finder_.has_more()) return true;
  if (finder_.has_lost_any() && Now() < holder_seen_ + kTimeToReplaceAHolder) return true;
  return std::ranges::any_of(answers_.holdings, [this](const Holding& holding) {
    // Among nodes with a coordinator the claim decides, and it may go to the later bid.
    const bool is_ahead =
        holding.bid != 0 && holding.bid < *bid_ && !(coordinator_ && holding.coordinated);
    return is_ahead || (IsUsable(holding) && busy_addresses_.contains(holding.address));
  });
}

OpenedSourcePtr PeerSearch::TryOpen(const Holding& holding, ExpectedBytes& expected) {
  if (!IsUsable(holding)) return nullptr;
  if (const Status checked = CheckHolds(holding, expected); !checked) {
    MarkFailed(holding, 0, checked.error());
    return nullptr;
  }
  opened_ = holding;
  const uint64_t size = expected.content.layout().size;
  return std::make_shared<OpenedSource>(
      OpenedSource::OfImage(peers_.Open(query_.tenant, holding, size, transfer_), size));
}

// Checks that a node has the expected bytes, and takes its digest if none is known yet.
Status PeerSearch::CheckHolds(const Holding& holding, ExpectedBytes& expected) {
  const Digest* digest = expected.digest();
  if (digest && holding.content == expected.content.id()) return {};
  ASSIGN_OR_RETURN(Description theirs,
                   peers_.Describe(query_.tenant, holding, /*with_digest=*/true, transfer_));
  if (theirs.layout != expected.content.layout() || (digest && *digest != theirs.digest)) {
    return Fail(kSourceChanged, "it has other data for the same origin or key.");
  }
  if (!digest) expected.peer_digest = std::move(theirs.digest);
  return {};
}

void PeerSearch::MarkFailed(const Holding& holding, uint64_t bytes, const Error& error,
                            bool may_only_be_slow) {
  peers_.Report(query_.tenant, holding, bytes, Failure(error));
  last_failure_ = Cat(" The node ", Quote(holding.node), " failed: ", error.message);
  holder_seen_ = Now();
  if (may_only_be_slow) return;
  failed_addresses_.insert(holding.address);
  finder_.Exclude(holding.address);
}

bool PeerSearch::IsUsable(const Holding& holding) const {
  return (holding.resident || holding.loadable) && !failed_addresses_.contains(holding.address);
}

}  // namespace resident::server

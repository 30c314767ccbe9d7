#pragma once

#include <optional>
#include <set>
#include <string>

#include "server/cluster/holder_finder.h"
#include "server/cluster/load_intents.h"
#include "server/loader/byte_source.h"

namespace resident::server {

// One request's search of the cluster for one content. It remembers which nodes have failed it and
// which were busy. Not thread-safe.
class PeerSearch {
 public:
  // The search keeps the request's bid in `bid`. Cancelling `caller` ends its waits for other
  // nodes, and cancelling `transfer` ends its calls and reads too. `coordinator` may be null.
  PeerSearch(Peers& peers, Coordinator* coordinator, LoadIntents& intents, PeerQuery query,
             Bid& bid, CancellationToken caller, CancellationToken transfer);

  // Describes what some node has, with its digest. Returns nothing once this node's bid has won.
  Result<std::optional<Description>> DescribeAny();

  // Opens the memory of a node that has the content resident, the least busy first. It waits while
  // such nodes are busy, or another node has an earlier bid. Returns null once this node's has won.
  Result<OpenedSourcePtr> OpenResident(ExpectedBytes& expected);

  // Opens the content's origin through a node that can read it, of those that OpenResident asked.
  // That also gives `expected` a digest. Returns null if there is no such node.
  OpenedSourcePtr OpenThroughOwner(ExpectedBytes& expected);

  // As ByteSource::Report, for the node that was opened last.
  Status Report(const Status& outcome, uint64_t bytes);

  // Sentences about the nodes that failed or did not answer, each with a space before it.
  std::string DescribeFailures() const;

 private:
  Status AskNodes();
  Result<bool> WaitOrWin();
  bool MustWait() const;
  OpenedSourcePtr TryOpen(const Holding& holding, ExpectedBytes& expected);
  Status CheckHolds(const Holding& holding, ExpectedBytes& expected);
  void MarkFailed(const Holding& holding, uint64_t bytes, const Error& error,
                  bool may_only_be_slow = false);
  bool IsUsable(const Holding& holding) const;

  Peers& peers_;
  Coordinator* const coordinator_;
  LoadIntents& intents_;
  const PeerQuery query_;
  Bid& bid_;
  const CancellationToken caller_;
  const CancellationToken transfer_;

  HolderFinder finder_{peers_, coordinator_, query_};
  Claim claim_;
  Time holder_seen_ = Now();
  PeerAnswers answers_;
  Holding opened_;
  std::set<std::string> failed_addresses_;
  std::set<std::string> busy_addresses_;
  std::string last_failure_;
  Duration pause_ = std::chrono::milliseconds(10);
};

}  // namespace resident::server

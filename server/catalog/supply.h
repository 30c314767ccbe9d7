#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "server/catalog/bids.h"
#include "server/catalog/demand.h"

namespace resident::server {

using OpenedSourcePtr = std::shared_ptr<const OpenedSource>;

// What other nodes would know a source's files by. Empty unless that is sure to mean the same
// bytes on each, as a URL with its ETag does.
std::string OriginOf(const Sighting& sighting);

// Where one load's bytes come from, and where next when that fails: a node that has them in memory,
// then the origin, and last a node that can read the origin for this one.
class Supply {
 public:
  struct Order {
    Query query;
    std::shared_ptr<Content> content;  // If null, the first node that has something decides.
    std::function<Result<OpenedSourcePtr>()> open_origin;  // None where a client made the data.
    bool is_own = false;  // The origin was named on this node, and so can be taken at its word.
  };

  // Without `peers` there is only the origin.
  Supply(Peers* peers, Bids& bids, std::stop_token stop, Order order, Demand& demand)
      : peers_(peers),
        bids_(bids),
        stop_(std::move(stop)),
        order_(std::move(order)),
        demand_(demand) {}

  // It waits while the nodes that have the bytes are busy, or another is about to have them. When
  // nothing is left to try, it fails as the origin did, or else with SOURCE_UNAVAILABLE.
  Result<OpenedSourcePtr> Next();

  // Takes the outcome of a load from the last supplier, and the right bytes that it brought. Fails
  // if another supplier would not help.
  Status Settle(const Status& outcome, uint64_t bytes);

  // These two are for after Next. The digest is null for a first read of an own origin.
  const std::shared_ptr<Content>& content() const { return order_.content; }
  const Digest* digest() const { return digest_ ? &*digest_ : order_.content->digest(); }

 private:
  OpenedSourcePtr FromMemory(const Survey& survey);
  OpenedSourcePtr FromAfar(const Survey& survey);
  OpenedSourcePtr FromOrigin();
  OpenedSourcePtr From(const Holding& holding);
  Status Check(const Holding& holding);
  void Strike(const Holding& holding, uint64_t bytes, const Error& error);
  bool IsUsable(const Holding& holding) const;
  bool MustWait(const Survey& survey) const;
  Status Pause();
  Failure Exhausted(size_t unanswered) const;

  Peers* const peers_;
  Bids& bids_;
  const std::stop_token stop_;
  Order order_;
  Demand& demand_;

  std::optional<Digest> digest_;    // A peer's, until the content has its own.
  std::optional<Holding> holding_;  // The last supplier, unless that was the origin.
  std::set<std::string> struck_;    // These two are addresses.
  std::set<std::string> busy_;
  std::optional<Error> origin_failure_;
  std::optional<Error> peer_failure_;
  Duration pause_ = std::chrono::milliseconds(10);
};

}  // namespace resident::server

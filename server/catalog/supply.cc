#include "server/catalog/supply.h"

#include <algorithm>
#include <random>
#include <thread>

#include "common/id.h"
#include "server/loader/loader.h"

namespace resident::server {
namespace {

Failure Stopping() { return Fail(kServerUnavailable, "the server is stopping. Try again."); }

constexpr Duration kLongestPause = std::chrono::milliseconds(250);

// Those that have done the least come first, so that each new copy takes its share of the work.
Survey InTurn(Survey survey) {
  std::ranges::shuffle(survey.holdings, std::minstd_rand(std::random_device{}()));
  std::ranges::stable_sort(survey.holdings, {}, [](const Holding& holding) {
    return std::pair(holding.fed_nodes, holding.sent_bytes);
  });
  return survey;
}

}  // namespace

std::string OriginOf(const Sighting& sighting) {
  if (!sighting.source.location.is_url() || !sighting.settled || sighting.files.empty()) return "";
  std::string text = sighting.source.Interpretation();
  for (const FileIdentity& file : sighting.files) text += Cat(" ", file.place, " ", file.state);
  return Fingerprint(text);
}

Result<OpenedSourcePtr> Supply::Next() {
  holding_.reset();
  // A file of this node's own is nearer than any peer.
  if (!peers_ || (order_.is_own && order_.query.origin.empty())) {
    if (peers_) demand_.bid = bids_.Place(order_.query, Bids::kWon);
    if (OpenedSourcePtr origin = FromOrigin()) return origin;
    if (!peers_ || !order_.content->digest()) return Exhausted(0);
  }
  for (;;) {
    if (stop_.stop_requested()) return Stopping();
    if (!demand_.bid) demand_.bid = bids_.Place(order_.query, StampNow());
    const Survey survey = InTurn(peers_->Locate(order_.query, /*thorough=*/false));
    if (OpenedSourcePtr peer = FromMemory(survey)) {
      demand_.bid = nullptr;
      return peer;
    }
    if (MustWait(survey)) {
      RETURN_IF_ERROR(Pause());
      continue;
    }
    demand_.bid = bids_.Place(order_.query, Bids::kWon);
    if (OpenedSourcePtr far = FromAfar(survey)) return far;
    return stop_.stop_requested() ? Stopping() : Exhausted(survey.unanswered);
  }
}

Status Supply::Settle(const Status& outcome, uint64_t bytes) {
  if (outcome) {
    if (holding_) peers_->Report(order_.query.tenant, *holding_, bytes, {});
    return {};
  }
  if (stop_.stop_requested()) return Stopping();
  const Error& error = outcome.error();
  if (holding_ && error.Is(kTooManyRequests)) {
    if (bytes > 0) peers_->Report(order_.query.tenant, *holding_, bytes, {});
    busy_.insert(holding_->address);
  } else if (!error.reason.starts_with("SOURCE_")) {
    return outcome;
  } else if (!holding_) {
    origin_failure_ = error;
  } else if (error.Is(kSourceChanged)) {
    Strike(*holding_, bytes,
           Fail(kSourceChanged, "its bytes differ from the digest. Verify it there.").error());
  } else {
    const Holding& holding = *holding_;
    Strike(holding, bytes, error);
    if (bytes > 0) struck_.erase(holding.address);  // It may only be slow.
  }
  return {};
}

OpenedSourcePtr Supply::FromMemory(const Survey& survey) {
  for (const Holding& holding : survey.holdings) {
    if (!holding.resident || !IsUsable(holding) || busy_.contains(holding.address)) continue;
    if (OpenedSourcePtr peer = From(holding)) return peer;
  }
  return nullptr;
}

// From the origin, itself or through the node that named it. Another node's path may be another
// file here, so that is read only with a digest to go by.
OpenedSourcePtr Supply::FromAfar(const Survey& survey) {
  if (order_.is_own) return FromOrigin();
  if (order_.content && digest()) {
    if (OpenedSourcePtr origin = FromOrigin()) return origin;
  }
  for (const Holding& holding : survey.holdings) {
    if (!holding.loadable || !IsUsable(holding)) continue;
    const OpenedSourcePtr peer = From(holding);
    if (!peer) continue;
    const OpenedSourcePtr origin = FromOrigin();
    return origin ? origin : peer;
  }
  return nullptr;
}

OpenedSourcePtr Supply::FromOrigin() {
  if (!order_.open_origin || origin_failure_) return nullptr;
  Result<OpenedSourcePtr> origin = order_.open_origin();
  if (origin) holding_.reset();
  if (!origin) origin_failure_ = origin.error();
  return origin.value_or(nullptr);
}

OpenedSourcePtr Supply::From(const Holding& holding) {
  if (const Status checked = Check(holding); !checked) {
    Strike(holding, 0, checked.error());
    return nullptr;
  }
  holding_ = holding;
  const uint64_t size = order_.content->layout().size;
  return std::make_shared<OpenedSource>(
      OpenedSource::OfImage(peers_->Open(order_.query.tenant, holding, size, stop_), size));
}

// Sees that what a node has is what is wanted, and learns the digest if that is not known yet.
Status Supply::Check(const Holding& holding) {
  std::shared_ptr<Content>& content = order_.content;
  if (content && content->id() == holding.content && digest()) return {};
  ASSIGN_OR_RETURN(Description theirs,
                   peers_->Describe(order_.query.tenant, holding, /*with_digest=*/true, stop_));
  if (!content) content = std::make_shared<Content>(RandomToken(), theirs.layout);
  if (theirs.layout != content->layout() || (digest() && *digest() != theirs.digest)) {
    return Fail(kSourceChanged, "it has other data for the same origin or key.");
  }
  if (!digest()) digest_ = std::move(theirs.digest);
  return {};
}

void Supply::Strike(const Holding& holding, uint64_t bytes, const Error& error) {
  peers_->Report(order_.query.tenant, holding, bytes, Failure(error));
  peer_failure_ =
      Reword(error, "The node ", Quote(holding.node), " failed: ", error.message).error();
  struck_.insert(holding.address);
}

bool Supply::IsUsable(const Holding& holding) const {
  return (holding.resident || holding.loadable) && !struck_.contains(holding.address);
}

bool Supply::MustWait(const Survey& survey) const {
  return std::ranges::any_of(survey.holdings, [this](const Holding& holding) {
    return (holding.bid != 0 && holding.bid < *demand_.bid) ||
           (IsUsable(holding) && busy_.contains(holding.address));
  });
}

Status Supply::Pause() {
  busy_.clear();
  std::this_thread::sleep_for(pause_);
  pause_ = std::min(2 * pause_, kLongestPause);
  return server::Check(demand_.patience);
}

Failure Supply::Exhausted(size_t unanswered) const {
  if (order_.is_own && origin_failure_) return Failure(*origin_failure_);
  return Fail(kSourceUnavailable, "no node can supply ", Quote(order_.query.name), ".",
              unanswered ? Cat(" ", Count(unanswered, "node"), " did not answer.") : "",
              peer_failure_ ? " " + peer_failure_->message : "",
              origin_failure_ ? " Its origin failed here: " + origin_failure_->message : "",
              " See `resident ls --cluster`.");
}

}  // namespace resident::server

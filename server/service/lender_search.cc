#include "server/service/lender_search.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <ranges>

#include "server/service/replica_source.h"

namespace resident::server {
namespace {

// This many pieces, spread over the bytes, decide whether the others are worth sampling. Steps of
// the golden ratio do not meet the same tensor of each layer, as even steps would.
constexpr int kProbes = 8;
constexpr double kProbeStep = std::numbers::phi - 1;

// Smaller loads end so soon that they may as well find each other afterwards.
constexpr uint64_t kMinSizeToTakeTurns = 64 << 20;

// On a busy GPU, a load's first block may have to wait this long for a CUDA context.
constexpr std::chrono::seconds kPatienceWithLoads{5};

size_t PieceAt(std::span<const Piece> pieces, uint64_t offset) {
  return std::ranges::upper_bound(pieces, offset, {}, &Piece::offset) - pieces.begin() - 1;
}

uint64_t ProbeOffset(int probe, uint64_t size) {
  return static_cast<uint64_t>(std::fmod(probe * kProbeStep, 1) * static_cast<double>(size));
}

std::vector<size_t> AllOf(std::span<const Piece> pieces) {
  std::vector<size_t> all(pieces.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

}  // namespace

LenderSearch::LenderSearch(TenantService& service, const ReplicaRef& loading)
    : service_(service),
      loading_(loading),
      pieces_(spec_.audience.empty() ? std::vector<Piece>() : PiecesOf(spec_.content->layout())),
      keys_(pieces_.size()) {
  const auto add_scope = [&](const Device& device) {
    scopes_.push_back(Cat(device.id().text, " ", spec_.audience, " "));
  };
  add_scope(*spec_.placement.device);
  Device* const cache = node_.devices.host_cache();
  if (cache && IsDirectCopy({cache}, spec_.placement)) add_scope(*cache);
}

void LenderSearch::SetSamples(std::string_view samples) {
  for (size_t index = 0; index < pieces_.size(); ++index) {
    const Piece& piece = pieces_[index];
    keys_[index] =
        LenderIndex::KeyOf(piece, samples.substr(index * kSampleSize, SampleOf(piece).size));
  }
}

// A sample of a download would cost every load a round trip.
Status LenderSearch::AwaitSimilarLoads(const OpenedSource& source, const CancellationToken& token) {
  if (pieces_.empty() || spec_.size < kMinSizeToTakeTurns || source.seeking() != Seeking::kFree)
    return {};
  const size_t probe = PieceAt(pieces_, ProbeOffset(1, spec_.size));
  RETURN_IF_ERROR(Sample(source, pieces_, {&probe, 1}, keys_));
  node_.replicas.AwaitTurn(loading_, Cat(scopes_.front(), keys_[probe]), kPatienceWithLoads, token);
  return {};
}

void LenderSearch::AwaitEndingLoads(const CancellationToken& token) {
  if (pieces_.empty()) return;
  node_.replicas.AwaitTurn(loading_, Cat(scopes_.front(), " ends ", spec_.size), kPatienceWithLoads,
                           token);
}

Result<bool> LenderSearch::FindOffers(const OpenedSource& source, BorrowingPlanner& planner) {
  std::vector<size_t> probes;
  for (int probe = 1; probe <= kProbes && !pieces_.empty(); ++probe) {
    const size_t index = PieceAt(pieces_, ProbeOffset(probe, spec_.size));
    if (std::ranges::contains(probes, index)) continue;
    bool has_lender = false;
    for (const std::string& scope : scopes_) {
      has_lender |= node_.lenders.HasAnyOfSize(scope, pieces_[index].size);
      for (const std::string& id : node_.lenders.Unsampled(scope, pieces_[index].size))
        SampleLender(id);
    }
    if (has_lender) probes.push_back(index);
  }
  RETURN_IF_ERROR(Sample(source, pieces_, probes, keys_));
  if (probes.empty() || FindUntried().empty()) return false;

  RETURN_IF_ERROR(Sample(source, pieces_, AllOf(pieces_), keys_));
  for (const LenderIndex::Lender& lender : FindUntried()) {
    tried_.insert(lender.replica_id);
    AddOffers(lender, planner);
  }
  return true;
}

void LenderSearch::List() {
  if (pieces_.empty()) return;
  if (std::ranges::contains(keys_, 0)) keys_.clear();
  node_.replicas.SetListing(loading_,
                            node_.lenders.Add(loading_.View().id, scopes_.front(), pieces_, keys_));
}

// Fills in the keys of the `chosen` pieces that have none yet.
Status LenderSearch::Sample(const OpenedSource& source, std::span<const Piece> pieces,
                            std::span<const size_t> chosen,
                            std::vector<LenderIndex::Key>& keys) const {
  std::vector<size_t> unknown;
  std::vector<ByteRange> ranges;
  for (const size_t index : chosen) {
    if (keys[index]) continue;
    unknown.push_back(index);
    ranges.push_back(SampleOf(pieces[index]));
  }
  if (unknown.empty()) return {};
  ASSIGN_OR_RETURN(const std::vector<std::string> samples,
                   service_.loader.ReadSamples(source, ranges, *loading_.View().load));
  for (const auto [index, sample] : std::views::zip(unknown, samples)) {
    keys[index] = LenderIndex::KeyOf(pieces[index], sample);
  }
  return {};
}

// A lender that cannot be read now is tried again by the next load.
void LenderSearch::SampleLender(const std::string& replica_id) const {
  const std::optional<ReplicaView> lender = node_.replicas.Peek(replica_id);
  if (!lender) return;
  const std::vector<Piece> pieces = PiecesOf(lender->spec.content->layout());
  std::vector<LenderIndex::Key> keys(pieces.size());
  if (Sample(ImageOf(*lender), pieces, AllOf(pieces), keys)) {
    node_.lenders.SetKeys(replica_id, std::move(keys));
  }
}

std::vector<LenderIndex::Lender> LenderSearch::FindUntried() const {
  std::vector<LenderIndex::Lender> lenders;
  for (const std::string& scope : scopes_) {
    for (LenderIndex::Lender& lender : node_.lenders.Find(scope, keys_)) {
      if (!tried_.contains(lender.replica_id)) lenders.push_back(std::move(lender));
    }
  }
  return lenders;
}

// Of a lender's pieces with an equal key, the one with the same name is the best, and else the
// next.
void LenderSearch::AddOffers(const LenderIndex::Lender& lender, BorrowingPlanner& planner) const {
  const std::optional<ReplicaView> found = node_.replicas.Peek(lender.replica_id);
  if (!found) return;
  const ReplicaSpec& spec = found->spec;
  if (service_.AudienceOf(spec.name, *spec.content, spec.placement) != spec_.audience) return;

  std::map<std::pair<LenderIndex::Key, std::string_view>, uint64_t> by_name;
  std::set<std::pair<LenderIndex::Key, uint64_t>> unused;
  const std::vector<Piece> pieces = PiecesOf(spec.content->layout());
  for (const auto [piece, key] : std::views::zip(pieces, *lender.keys)) {
    by_name[{key, piece.name}] = piece.offset;
    unused.emplace(key, piece.offset);
  }
  std::vector<size_t> renamed;
  for (size_t index = 0; index < pieces_.size(); ++index) {
    const auto named = by_name.find({keys_[index], pieces_[index].name});
    if (named == by_name.end()) {
      renamed.push_back(index);
    } else if (unused.erase({keys_[index], named->second})) {
      planner.Offer(index, *found->composition, named->second);
    }
  }
  for (const size_t index : renamed) {
    const auto next = unused.lower_bound({keys_[index], 0});
    if (next == unused.end() || next->first != keys_[index]) continue;
    planner.Offer(index, *found->composition, unused.extract(next).value().second);
  }
}

}  // namespace resident::server

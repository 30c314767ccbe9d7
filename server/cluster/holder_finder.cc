#include "server/cluster/holder_finder.h"

#include <algorithm>
#include <ranges>

namespace resident::server {
namespace {

constexpr size_t kNodesInARound = 3;

bool IsResident(const std::pair<const std::string, Holding>& answer) {
  return answer.second.resident;
}

}  // namespace

PeerAnswers HolderFinder::AskNext() {
  const auto holders = coordinator_ ? coordinator_->FindHolders(query_) : std::nullopt;
  if (!holders) return peers_.Locate(query_);
  Learn(*holders);
  round_ = ChooseRound();
  PeerAnswers answers = peers_.Ask(round_, query_);

  for (const std::string& address : round_) answered_.erase(address);
  if (answers.unanswered > 0) silent_.insert(round_.begin(), round_.end());
  for (const Holding& earlier : answered_ | std::views::values) {
    if (earlier.loadable && !earlier.resident) answers.holdings.push_back(earlier);
  }
  for (const Holding& holding : answers.holdings) {
    answered_[holding.address] = holding;
    silent_.erase(holding.address);
    Learn(holding.referrals);
  }
  return answers;
}

bool HolderFinder::has_more() const {
  return !unasked_.empty() || std::ranges::any_of(answered_, [this](const auto& answer) {
    return IsResident(answer) && !std::ranges::contains(round_, answer.first);
  });
}

void HolderFinder::Exclude(const std::string& address) {
  has_excluded_ |= answered_.erase(address) > 0;
}

void HolderFinder::Learn(const std::vector<std::string>& addresses) {
  const auto first_new = static_cast<ptrdiff_t>(unasked_.size());
  for (const std::string& address : addresses) {
    if (known_.insert(address).second) unasked_.push_back(address);
  }
  std::shuffle(unasked_.begin() + first_new, unasked_.end(), random_);
}

// A new node costs a TLS handshake, so a search that waits for busy nodes tries one in each round.
// It takes the one that it heard of last, which is likely to have the newest and least busy copy.
std::vector<std::string> HolderFinder::ChooseRound() {
  const bool knows_a_holder = std::ranges::any_of(answered_, IsResident);
  const size_t new_nodes = knows_a_holder ? 1 : kNodesInARound;
  std::vector<std::string> round;
  for (; round.size() < new_nodes && !unasked_.empty(); unasked_.pop_back())
    round.push_back(unasked_.back());
  auto asked = answered_ | std::views::keys | std::ranges::to<std::vector>();
  if (!knows_a_holder) asked.insert(asked.end(), silent_.begin(), silent_.end());
  std::ranges::sample(asked, std::back_inserter(round),
                      static_cast<ptrdiff_t>(kNodesInARound - round.size()), random_);
  return round;
}

}  // namespace resident::server

#include "server/replica/borrowing_plan.h"

#include <ranges>

namespace resident::server {

// No two pieces get the same bytes, because frameworks take tensors at one address to be tied.
void BorrowingPlanner::Offer(size_t piece, const Composition& lender, uint64_t offset) {
  const uint64_t piece_size = pieces_[piece].size;
  const auto runs = lender.arrangement.RunsOf({offset, piece_size});
  const auto [index, start] = lender.Locate(runs.front().position);
  const Part& part = lender.parts[index];
  if (runs.size() > 1 || start + piece_size > part.size) return;
  if (must_be_canonical_ && (part.size != size() || start != pieces_[piece].offset)) return;

  Offers& offers =
      offers_.try_emplace(part.origin, Part{part.id, part.origin, part.size}).first->second;
  const auto after = offers.taken.lower_bound(start + piece_size);
  if (after != offers.taken.begin() && std::prev(after)->second > start) return;
  if (offers.offsets.emplace(piece, start).second) offers.taken.emplace(start, start + piece_size);
}

std::optional<BorrowingPlan> BorrowingPlanner::Plan() const {
  BorrowingPlan plan;
  std::map<size_t, BorrowingPlan::Loan> loans;
  while (const Offers* best = plan.parts.size() + 1 < kMaxParts ? BestOffers(loans) : nullptr) {
    for (const auto& [piece, offset] : best->offsets) {
      loans.try_emplace(piece, piece, plan.parts.size(), offset);
    }
    plan.parts.push_back(best->part);
  }
  if (loans.empty()) return std::nullopt;
  std::ranges::copy(std::views::values(loans), std::back_inserter(plan.loans));
  Arrange(plan);

  const Arrangement& arrangement = plan.arrangement;
  if (arrangement.is_canonical()) return plan;
  const uint64_t own_footprint = arrangement.footprint - plan.own_start;
  const bool is_worthwhile =
      size() - plan.own_size >= size() / 8 && own_footprint < device_.Footprint(size());
  const bool fits =
      arrangement.extents.size() <= kMaxExtents && arrangement.footprint <= max_footprint_();
  return !must_be_canonical_ && is_worthwhile && fits ? std::optional(plan) : std::nullopt;
}

// The part with the most bytes that are not borrowed yet, and of equals the smallest.
const BorrowingPlanner::Offers* BorrowingPlanner::BestOffers(
    const std::map<size_t, BorrowingPlan::Loan>& loans) const {
  const Offers* best = nullptr;
  uint64_t most = 0;
  for (const Offers& offers : std::views::values(offers_)) {
    uint64_t used = 0;
    for (const size_t piece : std::views::keys(offers.offsets)) {
      used += loans.contains(piece) ? 0 : pieces_[piece].size;
    }
    if (2 * used < offers.part.size) continue;
    if (!best || used > most || (used == most && offers.part.size < best->part.size)) {
      best = &offers;
      most = used;
    }
  }
  return best;
}

void BorrowingPlanner::Arrange(BorrowingPlan& plan) const {
  std::vector<uint64_t> starts;
  starts.reserve(plan.parts.size());
  for (const Part& part : plan.parts) {
    starts.push_back(std::exchange(plan.own_start, plan.own_start + device_.Footprint(part.size)));
  }
  std::vector<Arrangement::Extent>& extents = plan.arrangement.extents;
  auto loan = plan.loans.begin();
  std::pair<size_t, uint64_t> next_in_extent(SIZE_MAX, 0);  // A part, and a position.
  for (size_t index = 0; index < pieces_.size(); ++index) {
    const Piece& piece = pieces_[index];
    std::pair place(plan.parts.size(), plan.own_start + plan.own_size);
    if (loan != plan.loans.end() && loan->piece == index) {
      place = {loan->part, starts[loan->part] + loan->offset};
      ++loan;
    } else {
      plan.own_size += piece.size;
    }
    if (place != next_in_extent) extents.push_back({piece.offset, place.second});
    next_in_extent = {place.first, place.second + piece.size};
  }
  plan.arrangement.footprint =
      plan.own_start + (plan.own_size ? device_.Footprint(plan.own_size) : 0);
  if (extents.size() == 1 && plan.parts.front().size == size()) plan.arrangement = {};
}

}  // namespace resident::server

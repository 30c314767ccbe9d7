// Chooses which parts of other replicas a new one borrows. The caller confirms the bytes.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/model/pieces.h"
#include "server/replica/composition.h"

namespace resident::server {

struct BorrowingPlan {
  // A piece lies at `offset` in one of the parts.
  struct Loan {
    size_t piece;
    size_t part;
    uint64_t offset;
  };

  std::vector<Part> parts;  // The planner leaves their buffers for the caller to fill in.
  std::vector<Loan> loans;  // Sorted by piece.
  uint64_t own_start = 0;   // The position of a last part, with all the other pieces.
  uint64_t own_size = 0;    // It is zero if all pieces are borrowed.
  Arrangement arrangement;
};

// Not thread-safe.
class BorrowingPlanner {
 public:
  // Each part costs every reader a descriptor and a mapping.
  static constexpr size_t kMaxParts = 16;

  // A receipt lists the extents, and must fit a packet.
  static constexpr size_t kMaxExtents = 1024;

  // `max_footprint` tells how much of `device` the replica may take, with all that it borrows.
  BorrowingPlanner(std::vector<Piece> pieces, const Device& device, bool must_be_canonical,
                   std::function<uint64_t()> max_footprint)
      : pieces_(std::move(pieces)),
        device_(device),
        must_be_canonical_(must_be_canonical),
        max_footprint_(std::move(max_footprint)) {}

  // Notes that a piece seems to equal the bytes at the canonical `offset` of another replica.
  void Offer(size_t piece, const Composition& lender, uint64_t offset);

  // Forgets the offers of the parts with that origin, for all pieces or for one.
  void Withdraw(const std::string& origin) { offers_.erase(origin); }
  void Withdraw(const std::string& origin, size_t piece) {
    offers_.at(origin).offsets.erase(piece);
  }

  // A part is borrowed only if at least half of it is used. Returns nothing unless the borrowed
  // pieces are at least an eighth of the content, and save memory.
  std::optional<BorrowingPlan> Plan() const;

 private:
  struct Offers {
    Part part;
    std::map<size_t, uint64_t> offsets;  // By piece.
    std::map<uint64_t, uint64_t> taken;  // The ends of the offered ranges, by their offsets.
  };

  uint64_t size() const { return pieces_.back().end(); }
  const Offers* BestOffers(const std::map<size_t, BorrowingPlan::Loan>& loans) const;
  void Arrange(BorrowingPlan& plan) const;

  const std::vector<Piece> pieces_;
  const Device& device_;
  const bool must_be_canonical_;
  const std::function<uint64_t()> max_footprint_;
  std::map<std::string, Offers> offers_;  // By origin.
};

}  // namespace resident::server

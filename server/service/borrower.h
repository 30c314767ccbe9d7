#pragma once

#include <optional>
#include <set>

#include "server/service/lender_search.h"
#include "server/service/part_copier.h"

namespace resident::server {

// Gives a loading replica memory that it shares with others. Samples suggest which pieces to
// borrow, and a comparison of all their bytes confirms that. Only the other pieces get new memory.
//
// Sharing only saves memory, so no method fails: it returns nothing, and the replica is loaded in
// the plain way. None waits for memory either, since the parts that it holds may be what a plain
// load would evict. The parts of a result are held until the replica gets its memory or the
// borrower is destroyed. Not thread-safe.
class Borrower {
 public:
  // The arguments must outlive it.
  Borrower(TenantService& service, const ReplicaRef& loading, const RequestState& request,
           CancellationToken token);

  LenderSearch& search() { return search_; }

  struct Borrowed {
    Composition composition;
    Digest digest;
  };

  // Loads the replica from a source, before it has any memory. `expected` may be null.
  std::optional<Borrowed> LoadFrom(const OpenedSource& source, const Digest* expected);

  // Returns memory to replace that of a replica that is complete. It finds
  // the lenders that have come meanwhile, and serves sources that can be read only once.
  std::optional<Composition> Deduplicate();

  // Allocates for a client, which says that the `unchanged` tensors equal those of `base`. The
  // client writes the last part.
  std::optional<Composition> AllocateChanges(const Layout& layout, const ReplicaView& base,
                                             const std::set<std::string>& unchanged);

 private:
  BorrowingPlanner NewPlanner(std::vector<Piece> pieces) const;
  std::optional<Borrowed> TryToBorrow(const OpenedSource& source, const Digest* expected);
  Composition CompositionOf(const BorrowingPlan& plan) const;
  Result<std::optional<Borrowed>> Borrow(const OpenedSource& source, const Digest* expected);
  Result<std::optional<BorrowingPlan>> PlanAndObtain(BorrowingPlanner& planner);
  Result<bool> Confirm(const OpenedSource& source, const BorrowingPlan& plan,
                       BorrowingPlanner& planner);
  Result<Part> LoadOwnPart(const OpenedSource& source, const BorrowingPlan& plan);
  Status Read(const OpenedSource& source, Upload& upload,
              std::function<bool(uint64_t)> needs_block);

  // What the reads of one source have found.
  struct Findings {
    Digest expected;                                     // The hashes that are known so far.
    Digest read;                                         // Those of the blocks that have been read.
    std::set<std::pair<std::string, size_t>> confirmed;  // Of a part's id and a piece.
    uint64_t compared_bytes = 0;
  };

  TenantService& service_;
  const ReplicaRef& loading_;
  const CancellationToken token_;
  RequestState request_;
  LenderSearch search_{service_, loading_};
  PartCopier copier_{service_, loading_, request_, token_};
  Findings findings_;
};

}  // namespace resident::server

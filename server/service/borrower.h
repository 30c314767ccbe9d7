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
// the plain way. The parts of a result are held until the replica gets its memory or the borrower
// is destroyed. Not thread-safe.
class Borrower {
 public:
  // The arguments must outlive it.
  Borrower(TenantService& service, const ReplicaRef& loading, RequestState& request,
           CancellationToken token)
      : service_(service),
        loading_(loading),
        request_(request),
        token_(std::move(token)),
        search_(service, loading) {}

  LenderSearch& search() { return search_; }

  struct Borrowed {
    Composition composition;
    Digest digest;
  };

  // Loads the replica from a source, before it has any memory. `expected` may be null.
  std::optional<Borrowed> LoadFrom(const OpenedSource& source, const Digest* expected);

  // Returns memory to replace that of a replica that is complete, without waiting for any. It finds
  // the lenders that have come meanwhile, and serves sources that can be read only once.
  std::optional<Composition> Deduplicate();

  // Allocates for a client, which says that the `unchanged` tensors equal those of `base`. The
  // client writes the last part.
  std::optional<Composition> AllocateChanges(const Layout& layout, const ReplicaView& base,
                                             const std::set<std::string>& unchanged);

 private:
  BorrowingPlanner NewPlanner(std::vector<Piece> pieces) const;
  std::optional<Borrowed> TryToBorrow(const OpenedSource& source, const Digest* expected,
                                      RequestState& request);
  Result<std::optional<Borrowed>> Borrow(const OpenedSource& source, const Digest* expected);
  Result<std::optional<BorrowingPlan>> PlanAndObtain(BorrowingPlanner& planner);
  Result<bool> Confirm(const OpenedSource& source, const BorrowingPlan& plan,
                       BorrowingPlanner& planner);
  Result<Part> LoadOwnPart(const OpenedSource& source, const BorrowingPlan& plan);
  Status Read(const OpenedSource& source, Upload& upload,
              std::function<bool(uint64_t)> needs_block);

  // The state of one try.
  struct Attempt {
    Attempt(const Borrower& borrower, RequestState& request)
        : request(request),
          copier(borrower.service_, borrower.loading_, request, borrower.token_) {}

    RequestState& request;
    PartCopier copier;
    Digest expected;                                     // The hashes that are known so far.
    Digest read;                                         // Those of the blocks that have been read.
    std::set<std::pair<std::string, size_t>> confirmed;  // Of a part's id and a piece.
    uint64_t compared_bytes = 0;
  };

  TenantService& service_;
  const ReplicaRef& loading_;
  RequestState& request_;
  const CancellationToken token_;
  LenderSearch search_;
  std::optional<RequestState> without_waiting_;
  std::optional<Attempt> attempt_;
};

}  // namespace resident::server

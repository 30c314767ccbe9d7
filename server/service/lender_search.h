#pragma once

#include <set>
#include <string>
#include <vector>

#include "server/replica/borrowing_plan.h"
#include "server/service/tenant_service.h"

namespace resident::server {

// Finds the resident replicas that seem to have some of a loading replica's bytes, by comparing
// samples. A replica on a GPU also finds those in the host cache. Not thread-safe.
class LenderSearch {
 public:
  // The arguments must outlive it.
  LenderSearch(TenantService& service, const ReplicaRef& loading);

  const std::vector<Piece>& pieces() const { return pieces_; }

  // Takes the samples from a client, so that the server need not read the replica.
  // They are kSampleSize bytes for each piece.
  void SetSamples(std::string_view samples);

  // Waits for the loads that seem to be of the same bytes, so that this one can find them.
  Status AwaitSimilarLoads(const OpenedSource& source, const CancellationToken& token);

  // The same for loads that have read all their bytes, and so are about to become lenders.
  void AwaitEndingLoads(const CancellationToken& token);

  // Tells the planner of the lenders that no earlier call has found. Returns whether there are any.
  // If none has a piece of the right size it reads nothing, and otherwise first only a few samples.
  Result<bool> FindOffers(const OpenedSource& source, BorrowingPlanner& planner);

  // Lets later loads find the replica.
  void List();

 private:
  Status Sample(const OpenedSource& source, std::span<const Piece> pieces,
                std::span<const size_t> chosen, std::vector<LenderIndex::Key>& keys) const;
  void SampleLender(const std::string& replica_id) const;
  std::vector<LenderIndex::Lender> FindUntried() const;
  void AddOffers(const LenderIndex::Lender& lender, BorrowingPlanner& planner) const;

  TenantService& service_;
  NodeState& node_ = service_.node;
  const ReplicaRef& loading_;
  const ReplicaSpec spec_ = loading_.View().spec;
  const std::vector<Piece> pieces_;
  std::vector<std::string> scopes_;     // The first is the replica's own.
  std::vector<LenderIndex::Key> keys_;  // By piece. Zero means that it has not been sampled.
  std::set<std::string> tried_;
};

}  // namespace resident::server

#include "server/service/borrower.h"

#include <ranges>

#include "server/loader/arranged_upload.h"
#include "server/loader/comparing_upload.h"
#include "server/service/replica_source.h"

namespace resident::server {
namespace {

// If samples keep misleading, the search ends when the source has been read this many times.
constexpr uint64_t kMaxReadsOfSource = 2;

}  // namespace

Borrower::Borrower(TenantService& service, const ReplicaRef& loading, const RequestState& request,
                   CancellationToken token)
    : service_(service),
      loading_(loading),
      token_(std::move(token)),
      request_(request.ForSubtask(request.cancellation)) {
  request_.urgency.deadline.reset();
}

// An archive's checksums need all its bytes, and a source that cannot seek has no samples.
std::optional<Borrower::Borrowed> Borrower::LoadFrom(const OpenedSource& source,
                                                     const Digest* expected) {
  if (!source.is_piecewise() || source.seeking() == Seeking::kFromTheStart) return std::nullopt;
  if (!search_.AwaitSimilarLoads(source, request_.cancellation)) return std::nullopt;
  return TryToBorrow(source, expected);
}

std::optional<Composition> Borrower::Deduplicate() {
  search_.AwaitEndingLoads(token_);
  const ReplicaView replica = loading_.View();
  return TryToBorrow(ImageOf(replica), nullptr).transform([](Borrowed found) {
    return std::move(found.composition);
  });
}

std::optional<Composition> Borrower::AllocateChanges(const Layout& layout, const ReplicaView& base,
                                                     const std::set<std::string>& unchanged) {
  std::map<std::string_view, ByteRange> in_base;
  for (const Piece& piece : PieceForEachTensor(base.spec.content->layout())) {
    if (unchanged.contains(std::string(piece.name))) in_base[piece.name] = piece;
  }
  const std::vector<Piece> pieces = PieceForEachTensor(layout);
  BorrowingPlanner planner = NewPlanner(pieces);
  for (size_t index = 0; index < pieces.size(); ++index) {
    const auto old = in_base.find(pieces[index].name);
    if (old == in_base.end() || old->second.size < pieces[index].size) continue;
    planner.Offer(index, *base.composition, old->second.offset);
  }

  if (const auto plan = PlanAndObtain(planner).value_or(std::nullopt)) {
    Composition composition = CompositionOf(*plan);
    if (plan->own_size == 0) return composition;
    const Placement placement = loading_.View().spec.placement;
    if (auto own =
            service_.evictor.ReserveAndAllocate(placement, plan->own_size, nullptr, request_)) {
      composition.parts.push_back(NewPart(own->memory, plan->own_size));
      return composition;
    }
  }
  copier_.Release();
  return std::nullopt;
}

// Where two whole versions of a name fit, a new version leaves space for a whole next one.
BorrowingPlanner Borrower::NewPlanner(std::vector<Piece> pieces) const {
  const ReplicaSpec spec = loading_.View().spec;
  const Device& device = *spec.placement.device;
  const uint64_t whole = device.Footprint(pieces.empty() ? 0 : pieces.back().end());
  const auto max_footprint = [this, spec, &device, whole] {
    const uint64_t largest = service_.evictor.LargestFootprint(device);
    const DatasetPtr current = service_.registry.FindOrNull(spec.name);
    const bool is_update = current && current->version->content != spec.content;
    return is_update && largest / 2 >= whole ? largest - whole : largest;
  };
  return {std::move(pieces), device, /*must_be_canonical=*/spec.arrangement.has_value(),
          max_footprint};
}

std::optional<Borrower::Borrowed> Borrower::TryToBorrow(const OpenedSource& source,
                                                        const Digest* expected) {
  std::optional<Borrowed> borrowed = Borrow(source, expected).value_or(std::nullopt);
  if (!borrowed) copier_.Release();
  return borrowed;
}

Composition Borrower::CompositionOf(const BorrowingPlan& plan) const {
  Composition composition{plan.parts, plan.arrangement, plan.parts.size()};
  if (!plan.arrangement.is_canonical())
    composition.arrangement.audience = loading_.View().spec.audience;
  return composition;
}

// A piece that differs is withdrawn, and the next plan may find it in another part.
Result<std::optional<Borrower::Borrowed>> Borrower::Borrow(const OpenedSource& source,
                                                           const Digest* expected) {
  BorrowingPlanner planner = NewPlanner(search_.pieces());
  ASSIGN_OR_RETURN(const bool has_offers, search_.FindOffers(source, planner));
  if (!has_offers) return std::nullopt;

  const uint64_t size = source.layout().size;
  const Digest unknown(BlocksIn(size));
  findings_ = {expected ? *expected : unknown, unknown};
  while (findings_.compared_bytes <= kMaxReadsOfSource * size) {
    ASSIGN_OR_RETURN(const std::optional<BorrowingPlan> plan, PlanAndObtain(planner));
    if (!plan) break;
    ASSIGN_OR_RETURN(const bool is_confirmed, Confirm(source, *plan, planner));
    if (!is_confirmed) continue;

    Composition composition = CompositionOf(*plan);
    if (plan->own_size > 0) {
      ASSIGN_OR_RETURN(composition.parts.emplace_back(), LoadOwnPart(source, *plan));
    }
    return Borrowed{std::move(composition), findings_.read};
  }
  return std::nullopt;
}

// The result's parts have their buffers.
Result<std::optional<BorrowingPlan>> Borrower::PlanAndObtain(BorrowingPlanner& planner) {
  while (std::optional<BorrowingPlan> plan = planner.Plan()) {
    ASSIGN_OR_RETURN(std::vector<Part> parts, copier_.Obtain(plan->parts));
    const auto missing = std::ranges::find(parts, nullptr, &Part::buffer);
    if (missing == parts.end()) {
      plan->parts = std::move(parts);
      return plan;
    }
    planner.Withdraw(plan->parts[missing - parts.begin()].origin);
  }
  return std::nullopt;
}

// Compares the borrowed pieces that no earlier plan had, and returns whether all are equal.
Result<bool> Borrower::Confirm(const OpenedSource& source, const BorrowingPlan& plan,
                               BorrowingPlanner& planner) {
  std::vector<DeviceBuffer::Comparer> comparers;
  for (const Part& part : plan.parts) {
    ASSIGN_OR_RETURN(comparers.emplace_back(), part.buffer->OpenComparer());
  }
  std::vector<BorrowingPlan::Loan> loans;
  std::vector<ComparingUpload::Comparison> comparisons;
  for (const BorrowingPlan::Loan& loan : plan.loans) {
    if (findings_.confirmed.contains({plan.parts[loan.part].id, loan.piece})) continue;
    loans.push_back(loan);
    comparisons.push_back({search_.pieces()[loan.piece], &comparers[loan.part], loan.offset});
  }
  ComparingUpload upload(std::move(comparisons), source.layout().size);
  RETURN_IF_ERROR(Read(source, upload, std::bind_front(&ComparingUpload::Needs, &upload)));
  findings_.compared_bytes += upload.bytes_read();

  bool are_all_equal = true;
  for (size_t index = 0; index < loans.size(); ++index) {
    const Part& part = plan.parts[loans[index].part];
    if (upload.differs(index)) {
      planner.Withdraw(part.origin, loans[index].piece);
      are_all_equal = false;
    } else {
      findings_.confirmed.emplace(part.id, loans[index].piece);
    }
  }
  return are_all_equal;
}

Result<Part> Borrower::LoadOwnPart(const OpenedSource& source, const BorrowingPlan& plan) {
  const Placement placement = loading_.View().spec.placement;
  ASSIGN_OR_RETURN(Evictor::Allocation own, service_.evictor.ReserveAndAllocate(
                                                placement, plan.own_size, &loading_, request_));
  {
    ArrangedUpload upload(std::move(own.upload), plan.arrangement, plan.own_start,
                          source.layout().size);
    RETURN_IF_ERROR(upload.ZeroFrom(plan.own_size));
    RETURN_IF_ERROR(Read(source, upload, std::bind_front(&ArrangedUpload::Needs, &upload)));
  }
  RETURN_IF_ERROR(own.memory->Seal());
  return NewPart(own.memory, plan.own_size);
}

// A block that is read a second time must have the same hash.
Status Borrower::Read(const OpenedSource& source, Upload& upload,
                      std::function<bool(uint64_t)> needs_block) {
  ASSIGN_OR_RETURN(const Digest hashes, service_.loader.Load(source, upload, *loading_.View().load,
                                                             {.expected = &findings_.expected,
                                                              .needs_block = std::move(needs_block),
                                                              .cancellation = token_}));
  for (size_t block = 0; block < hashes.size(); ++block) {
    if (hashes[block] != Hash()) findings_.read[block] = findings_.expected[block] = hashes[block];
  }
  return {};
}

}  // namespace resident::server

#include "server/catalog/hand_back.h"

#include <utility>

namespace resident::server {

Status HandBacks::Take(const std::string& signed_receipt, size_t segment, Fd descriptor) {
  std::vector<Segment> segments = std::exchange(segments_, {});  // Any failure drops them.
  ASSIGN_OR_RETURN(const Receipt receipt, notary_.Check(signed_receipt, catalog_.tenant().name));
  if (segment == 0) {
    segments.clear();
    begun_ = signed_receipt;
  }
  if (!descriptor || segment != segments.size() || signed_receipt != begun_) {
    return Fail(kInvalidArgument, "hand back each segment in turn, with its descriptor.");
  }
  const uint64_t left = receipt.footprint - (segment * receipt.segment_size);
  segments.push_back({std::min(left, receipt.segment_size), std::move(descriptor)});
  if (left <= receipt.segment_size) return Complete(receipt, std::move(segments));
  segments_ = std::move(segments);
  return {};
}

Status HandBacks::Complete(const Receipt& receipt, std::vector<Segment> segments) {
  Catalog& home = catalog_.OfOwner(receipt.owner);
  ASSIGN_OR_RETURN(const Placement placement, home.devices().Place(receipt.device, receipt.kind));
  ASSIGN_OR_RETURN(const Turns::Turn turn, home.returning().Take(receipt.replica, {}));
  const bool damaged = home.store().IsDamaged(receipt.replica);
  const auto adopt = [&] {
    return home.admission().Adopt(*placement.device, receipt, std::move(segments));
  };
  return home.replicas().TakeBack(
      {receipt, home.registry().Recall(receipt), placement, lifeline_, damaged, adopt});
}

}  // namespace resident::server

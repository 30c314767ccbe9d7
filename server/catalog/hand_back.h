#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/catalog/catalog.h"

namespace resident::server {

// Takes back the leases of one connection, as resident.v1.HandBack describes. Not thread-safe.
class HandBacks {
 public:
  HandBacks(Catalog& catalog, const ReceiptSigner& notary, LifelineId lifeline)
      : catalog_(catalog), notary_(notary), lifeline_(std::move(lifeline)) {}

  // The lease is back when its last segment has come.
  Status Take(const std::string& signed_receipt, size_t segment, Fd descriptor);

 private:
  Status Complete(const Receipt& receipt, std::vector<Segment> segments);

  Catalog& catalog_;
  const ReceiptSigner& notary_;
  const LifelineId lifeline_;
  std::string begun_;  // The receipt of those that have come so far.
  std::vector<Segment> segments_;
};

}  // namespace resident::server

#pragma once

#include <string>
#include <vector>

#include "server/service/tenant_service.h"
#include "server/store/receipt_signer.h"

namespace resident::server {

// Takes back the leases that an earlier server gave to one connection's reader, as
// resident.v1.HandBack describes. Not thread-safe.
class HandBackReceiver {
 public:
  HandBackReceiver(TenantService& service, const ReceiptSigner& signer, LifelineId lifeline)
      : service_(service), signer_(signer), lifeline_(std::move(lifeline)) {}

  // Takes one segment's descriptor. The lease is back once its last segment has come.
  Status Receive(const std::string& signed_receipt, size_t segment, Fd descriptor);

 private:
  Status RestoreLease(const Receipt& receipt, std::vector<Segment> segments);

  TenantService& service_;
  const ReceiptSigner& signer_;
  const LifelineId lifeline_;
  std::string current_receipt_;  // The receipt that `segments_` belong to.
  std::vector<Segment> segments_;
};

}  // namespace resident::server

#include "client/lease.h"

#include <sys/resource.h>

namespace resident::client {
namespace {

// The number of descriptors that leases hold, which is zero in a newly forked child. Requires
// LockProcess.
size_t& HeldDescriptors() {
  static uint64_t generation = 0;
  static size_t count = 0;
  if (std::exchange(generation, ProcessGeneration()) != ProcessGeneration()) count = 0;
  return count;
}

}  // namespace

Lease::~Lease() {
  if (const auto lock = LockProcess(); generation_ == ProcessGeneration()) {
    HeldDescriptors() -= descriptors_.size();
  }
  descriptors_.clear();  // Closed first, so that the server holds the last references.
  (tried_ ? tried_ : session_)->Abandon(request_id_, /*wait=*/!timed_out);
}

std::shared_ptr<Session> Lease::session() const {
  const auto lock = LockProcess();
  return session_;
}

bool Lease::Hold(Receipt receipt, std::vector<ProcessFd> descriptors) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const auto lock = LockProcess();
  if (!receipt || HeldDescriptors() + descriptors.size() > limit.rlim_cur / 4) return false;
  HeldDescriptors() += descriptors.size();
  receipt_ = std::move(receipt);
  descriptors_ = std::move(descriptors);
  return true;
}

Status Lease::HandBack(const std::shared_ptr<Session>& session) {
  tried_ = session;
  const std::string receipt = receipt_();
  Status status = receipt.empty() ? Status() : session->HandBack(receipt, descriptors_);
  if (!status && !status.error().Is(kReceiptInvalid) && !status.error().Is(kDeviceNotFound)) {
    return status;
  }
  const auto lock = LockProcess();
  session_ = session;
  return {};
}

}  // namespace resident::client

#include "client/lease.h"

#include <sys/resource.h>

#include "resident.h"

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
  if (const auto lock = LockProcess(); receipt_ && generation_ == ProcessGeneration()) {
    HeldDescriptors() -= descriptors_.size();
  }
  descriptors_.clear();  // Closed first, so that the server holds the last references.
  (tried_ ? tried_ : session_)->Abandon(request_id_, /*wait=*/!timed_out);
}

std::shared_ptr<Session> Lease::session() const {
  const auto lock = LockProcess();
  return session_;
}

Status Lease::Redeem(const resident_v1_AcquireResponse* response, std::optional<ProcessFd> first,
                     Deadline deadline) {
  descriptors_.clear();
  segments_.clear();
  for (const auto* segment : Repeated(resident_v1_AcquireResponse_segments, response)) {
    if (resident_v1_Segment_handle_kind(segment) == RESIDENT_HANDLE_CUDA_IPC) break;
    Session::Reply reply{.descriptor = std::exchange(first, std::nullopt)};
    if (!reply.descriptor) {
      ASSIGN_OR_RETURN(reply,
                       session()->Redeem(View(resident_v1_Segment_handle(segment)), deadline));
    }
    if (!reply.descriptor || reply.descriptor->get() < 0) {
      return Fail(kSystemFailed, "the dataset's descriptor did not arrive. Raise `ulimit -n`.");
    }
    segments_.push_back({reply.descriptor->get(), resident_v1_Segment_size(segment)});
    descriptors_.push_back(*std::move(reply.descriptor));
  }
  return {};
}

bool Lease::Hold(const resident_v1_Lease* granted, Receipt later) {
  id_ = View(resident_v1_Lease_id(granted));
  if (std::string given(View(resident_v1_Lease_receipt(granted))); !given.empty()) {
    later = [given = std::move(given)] { return given; };
  }
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (const auto lock = LockProcess();
      later && HeldDescriptors() + descriptors_.size() <= limit.rlim_cur / 4) {
    HeldDescriptors() += descriptors_.size();
    receipt_ = std::move(later);
    return true;
  }
  segments_.clear();
  descriptors_.clear();
  return false;
}

Status Lease::HandBack(const std::shared_ptr<Session>& session) {
  {
    const auto lock = LockProcess();
    if (session_ == session) return {};
    tried_ = session;
  }
  const std::string receipt = receipt_();
  Status status = receipt.empty() ? Status() : session->HandBack(receipt, descriptors_);
  if (!status && !status.error().Is(kReceiptInvalid) && !status.error().Is(kDeviceNotFound)) {
    return status;
  }
  const auto lock = LockProcess();
  session_ = session;
  return {};
}

Failure TooManyDescriptors() {
  return Fail(kTooManyRequests,
              "this process's datasets take a quarter of its file descriptors. Raise `ulimit -n`.");
}

}  // namespace resident::client

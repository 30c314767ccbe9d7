#include "client/dataset.h"

#include <algorithm>

#include "client/reconnect_thread.h"
#include "client/requests.h"
#include "client/waiting.h"
#include "common/digest.h"
#include "common/url.h"

namespace resident::client {

// With a stall timeout, this waits in intervals and checks between them that the load has
// progressed.
Result<std::unique_ptr<Dataset>> Dataset::Acquire(Client& client, std::string_view source,
                                                  const resident_acquire_options& options,
                                                  StreamingHooks* hooks) {
  const auto progress = [&](Deadline limit) {
    return client.Retry(limit, [&](const auto& session) {
      return ProgressOf(*session, source, options.key ? options.key : "", limit);
    });
  };
  const Ticker ticker(TickForLoad(client, source, options));

  const Deadline deadline = DeadlineAfter(options.timeout_ms);
  const uint64_t stall = options.stall_timeout_ms;
  const auto after = [&](uint64_t time) { return std::min(deadline, DeadlineAfter(time)); };
  Deadline stalled = after(stall);
  for (uint64_t seen = 0;;) {
    auto dataset = TryAcquire(client, source, options, hooks, after(stall - (stall / 2)));
    if (dataset) return dataset;
    if (!dataset.error().Is(kDeadlineExceeded))
      return Failure(WithHubHint(source, dataset.error()));
    if (DeadlineIn({}) >= deadline) {
      return Fail(kDeadlineExceeded, Quote(WithoutSecrets(source)), " was not ready after ",
                  options.timeout_ms, " ms. It is still being ",
                  OffersToLoad(options) ? "built" : "loaded",
                  options.deadline_ms ? " or is waiting for memory" : "",
                  ", or the server does not answer.");
    }
    ASSIGN_OR_RETURN(const LoadProgress now, progress(after(stall)));
    if (std::exchange(seen, now.loaded) != now.loaded) stalled = after(stall);
    if (DeadlineIn({}) >= stalled) {
      return Fail(kDeadlineExceeded, "the load made no progress for ", stall, " ms");
    }
  }
}

Dataset::Dataset(const Client& client, const resident_acquire_options& options,
                 StreamingHooks* hooks)
    : server_program_(client.server_program()),
      hooks_(hooks),
      unmapped_(options.flags & RESIDENT_ACQUIRE_UNMAPPED),
      gpu_bytes_(options.gpu_bytes),
      call_timeout_ms_(options.timeout_ms ? options.timeout_ms : options.stall_timeout_ms) {}

Dataset::~Dataset() {
  mapping_ = {};
  addresses_ = {};
  // A forked child must not call the driver.
  if (generation_ != ProcessGeneration()) std::ignore = imported_.release();
  imported_.reset();
  suspension_.reset();
  lease_.reset();
}

// There is no level below the host's memory, so a dataset there stays as it is.
Status Dataset::Suspend() {
  RETURN_IF_ERROR(CheckSuspendable());
  if (!target_.gpu) return {};
  if (!suspension_ && lease_->segments().empty()) return TooManyDescriptors();

  // The GPU's lease must last until the mapping has gone, and stay if this call fails.
  if (!suspension_) {
    ASSIGN_OR_RETURN(suspension_, Suspension::Begin(lease_, server_program_));
  }
  mapping_ = {};
  lease_ = nullptr;
  return {};
}

Status Dataset::Resume(const resident_resume_options& options) {
  if (!suspension_ || mapping_.get()) return {};
  RETURN_IF_ERROR(CheckSuspendable());
  Result<std::shared_ptr<Lease>> lease = suspension_->LeaseOn(target_.id(), options);
  if (!lease && lease.error().Is(kLeaseNotFound)) {
    // The server has lost its state. The suspension keeps the copy that this process has.
    ASSIGN_OR_RETURN(mapping_, MapPrivateCopyAt(*target_.gpu, addresses_,
                                                suspension_->held().lease->segments()));
    return {};
  }
  if (!lease) return Failure(lease.error());
  ASSIGN_OR_RETURN(mapping_, MapAt(*target_.gpu, addresses_, (*lease)->segments()));
  lease_ = *std::move(lease);
  suspension_ = nullptr;
  return {};
}

Result<std::unique_ptr<Dataset>> Dataset::TryAcquire(Client& client, std::string_view source,
                                                     const resident_acquire_options& options,
                                                     StreamingHooks* hooks, Deadline deadline) {
  return client.Retry(
      deadline, [&](const std::shared_ptr<Session>& session) -> Result<std::unique_ptr<Dataset>> {
        std::unique_ptr<Dataset> dataset(new Dataset(client, options, hooks));
        const Status opened = dataset->Open(session, source, options, deadline);
        if (opened) return dataset;
        if (opened.error().Is(kDatasetNotFound)) {
          return Reword(opened.error(), "the working directory has no such file, and ",
                        opened.error().message);
        }
        if (dataset->lease_) dataset->lease_->timed_out = opened.error().Is(kDeadlineExceeded);
        return Failure(opened.error());
      });
}

Status Dataset::Open(const std::shared_ptr<Session>& session, std::string_view source,
                     const resident_acquire_options& options, Deadline deadline) {
  ASSIGN_OR_RETURN(target_, ChooseTarget(*session, options, deadline));
  ASSIGN_OR_RETURN(auto* request,
                   NewAcquireRequest(arena_, *session, source, target_, options, deadline));
  if (unmapped_) {
    if (!target_.gpu || options.handle_kind > RESIDENT_HANDLE_CUDA_VMM) {
      return Fail(kInvalidArgument, "only cuda-vmm memory on a GPU can be left unmapped.");
    }
    resident_v1_AcquireRequest_set_handle_kind(request, RESIDENT_HANDLE_CUDA_VMM);
  }

  // The server may grant the lease even if no reply arrives.
  lease_ = std::make_shared<Lease>(session);
  resident_v1_AcquireRequest_set_request_id(request, arena_.Copy(lease_->request_id()));
  if (hooks_) {
    ASSIGN_OR_RETURN(const auto* response, hooks_->Acquire(session, arena_, request, deadline));
    return UseResponse(response, std::nullopt, deadline);
  }
  ASSIGN_OR_RETURN(Session::Reply reply, session->Acquire(request, deadline));
  ASSIGN_OR_RETURN(const auto* response,
                   arena_.Parse(resident_v1_AcquireResponse_parse, reply.message));
  return UseResponse(response, std::move(reply.descriptor), deadline);
}

Status Dataset::UseResponse(const resident_v1_AcquireResponse* response,
                            std::optional<ProcessFd> first, Deadline deadline) {
  const resident_v1_Lease* lease = resident_v1_AcquireResponse_lease(response);
  Describe(lease);
  const auto segments = Repeated(resident_v1_AcquireResponse_segments, response);
  if (segments.empty()) return {};  // A loader has no segments until it allocates.

  const uint64_t size = resident_v1_AcquireResponse_size(response);
  RETURN_IF_ERROR(lease_->Redeem(response, std::move(first), deadline));
  RETURN_IF_ERROR(Map(segments));
  mapped_size_ =
      resident_v1_AcquireResponse_rearranged(response) ? TotalSize(lease_->segments()) : size;
  if (is_loader() && !unmapped_) RETURN_IF_ERROR(PrepareToWrite(response));
  contents_ = {};
  info_.data = hooks_ && hooks_->is_paged() ? nullptr : mapping_.get();
  RETURN_IF_ERROR(contents_.Read(*lease_->session(), response,
                                 static_cast<const std::byte*>(info_.data), deadline));

  info_.handle_kind = resident_v1_Segment_handle_kind(segments.front());
  info_.size = size;
  info_.segments = segments_.data();
  info_.segment_count = segments_.size();
  const resident_v1_Digest* digest = resident_v1_AcquireResponse_digest(response);
  if (digest && View(resident_v1_Digest_algorithm(digest)) == kDigestAlgorithm) {
    info_.digest = resident_v1_Digest_hashes(digest).data;
    info_.digest_size = resident_v1_Digest_hashes(digest).size;
  }
  Describe(lease);
  return is_loader() ? Status() : KeepAcrossRestarts(lease);
}

Status Dataset::Map(std::span<const resident_v1_Segment* const> segments) {
  const std::vector<SegmentFd>& redeemed = lease_->segments();
  if (unmapped_) {
    ASSIGN_OR_RETURN(std::vector<Gpu::Segment> imported, Import(*target_.gpu, redeemed));
    segments_.clear();
    for (const auto& [allocation, size] : imported) segments_.push_back({allocation.get(), size});
    imported_ = std::make_unique<std::vector<Gpu::Segment>>(std::move(imported));
  } else if (!target_.gpu) {
    ASSIGN_OR_RETURN(mapping_, MapOnHost(redeemed));
  } else if (redeemed.empty()) {
    ASSIGN_OR_RETURN(mapping_,
                     OpenIpc(*target_.gpu, View(resident_v1_Segment_handle(segments[0]))));
  } else {
    mapping_ = {};  // An earlier try may have left one.
    ASSIGN_OR_RETURN(addresses_, ReserveAddresses(*target_.gpu, TotalSize(redeemed)));
    ASSIGN_OR_RETURN(mapping_, MapAt(*target_.gpu, addresses_, redeemed));
  }
  return {};
}

Status Dataset::KeepAcrossRestarts(const resident_v1_Lease* lease) {
  if (!lease_->Hold(lease, hooks_ ? hooks_->receipt() : nullptr)) return {};
  return HandBackAfterRestarts(lease_, server_program_);
}

void Dataset::Describe(const resident_v1_Lease* lease) {
  lease_id_ = resident_v1_Lease_id(lease);
  info_.name = arena_.Copy(View(resident_v1_Lease_name(lease))).data;
  info_.version = resident_v1_Lease_version(lease);
  info_.device = arena_.Copy(View(resident_v1_Lease_device(lease))).data;
  info_.ordinal = target_.gpu ? target_.gpu->ordinal : -1;
  info_.role = resident_v1_Lease_role(lease);
  info_.tensor_count = contents_.tensor_count();
  info_.metadata_count = contents_.metadata_count();
}

Status Dataset::CheckSuspendable() const {
  const auto refuse = [&](std::string_view why) {
    return Fail(kInvalidArgument, "cannot suspend or resume ", Quote(info_.name), ": ", why);
  };
  if (is_loader()) return refuse("it is not sealed yet.");
  if (hooks_) return refuse("it is early or paged. Open it in the ordinary way.");
  if (!target_.gpu) return {};
  if (gpu_bytes_) return refuse("it was opened with gpu_bytes. Open it in the ordinary way.");
  if (generation_ != ProcessGeneration()) return refuse("a forked child cannot use the GPU.");
  if (!addresses_.get())
    return refuse("it is unmapped or has cuda-ipc handles. Use cuda-vmm ones.");
  return {};
}

}  // namespace resident::client

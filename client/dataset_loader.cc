// Dataset's methods for the loader role.
#include <algorithm>
#include <cstring>

#include "client/dataset.h"
#include "client/requests.h"
#include "client/waiting.h"

namespace resident::client {
namespace {

constexpr uint64_t kSampleSize = 256;  // See SealRequest.samples.

}  // namespace

Status Dataset::Allocate(std::span<const resident_tensor> tensors, const Dataset* base,
                         std::span<const char* const> unchanged) {
  if (info_.handle_kind) return Fail(kInvalidArgument, "the dataset is already allocated.");
  Arena arena;
  ASSIGN_OR_RETURN(auto* request, NewAllocateRequest(arena, tensors));
  resident_v1_AllocateRequest_set_lease_id(request, lease_id_);
  if (base) {
    if (unmapped_ || !base->info_.data || !base->lease_ || base->target_.id() != target_.id()) {
      return Fail(kInvalidArgument, "the dataset and its base must be mapped on the same device.");
    }
    resident_v1_AllocateRequest_set_base_lease_id(request, arena.Copy(base->lease_->id()));
  }
  for (const char* name : unchanged) {
    RETURN_IF_ERROR(CheckText("tensor's name", name));
    arena.Add(resident_v1_AllocateRequest_add_unchanged, request, arena.Copy(name));
  }
  ASSIGN_OR_RETURN(
      const std::string reply,
      CallAsLoader("Allocate", arena.Serialize(resident_v1_AllocateRequest_serialize, request)));
  ASSIGN_OR_RETURN(const auto* response, arena_.Parse(resident_v1_AllocateResponse_parse, reply));
  sample_offsets_ = Repeated(resident_v1_AllocateResponse_sample_offsets, response);
  RETURN_IF_ERROR(
      UseResponse(resident_v1_AllocateResponse_acquired(response), std::nullopt,
                  DeadlineAfter(call_timeout_ms_))
          .transform_error([this](const Error& error) { return ToLoaderError(error); }));

  if (!base) return {};

  // The server borrows only where that is worthwhile, and an earlier release of it never does.
  for (const char* name : unchanged) {
    const resident_tensor* own = contents_.tensor(std::string_view(name));
    const resident_tensor* old = base->contents_.tensor(std::string_view(name));
    if (!own || !old || own->size != old->size) {
      return Fail(kInvalidArgument, Quote(name),
                  " cannot be unchanged, since the base has no such tensor.");
    }
    if (own->size && own->offset >= borrowed_size_)
      RETURN_IF_ERROR(Write(own->offset, old->data, own->size));
  }
  return {};
}

Result<bool> Dataset::Compare(uint64_t offset, const void* bytes, uint64_t size) const {
  if (!info_.data || !mapping_.get() || (target_.gpu && generation_ != ProcessGeneration())) {
    return Fail(kInvalidArgument, "only a dataset that this process has mapped can be compared.");
  }
  RETURN_IF_ERROR(CheckWithinMapping(offset, size));
  if (target_.gpu) return AreEqual(*target_.gpu, mapping_.get() + offset, bytes, size);
  return size == 0 || std::memcmp(mapping_.get() + offset, bytes, size) == 0;
}

Status Dataset::Write(uint64_t offset, const void* bytes, uint64_t size) {
  if (!is_loader() || !mapping_.get() || protected_ || generation_ != ProcessGeneration()) {
    return Fail(kInvalidArgument, "only a loader can write, between allocating and sealing.");
  }
  RETURN_IF_ERROR(CheckWithinMapping(offset, size));
  if (size == 0) return {};
  if (offset < borrowed_size_)
    return Fail(kInvalidArgument, "an unchanged tensor cannot be written.");
  std::byte* to = const_cast<std::byte*>(mapping_.get()) + offset;
  if (target_.gpu) return Copy(*target_.gpu, context_.get(), to, bytes, size);
  std::memcpy(to, bytes, size);
  return {};
}

Status Dataset::ReportProgress(uint64_t bytes) {
  Arena arena;
  auto* request = arena.New(resident_v1_RenewRequest_new);
  resident_v1_RenewRequest_set_lease_id(request, lease_id_);
  resident_v1_RenewRequest_set_loaded_bytes(request, bytes);
  RETURN_IF_ERROR(
      CallAsLoader("Renew", arena.Serialize(resident_v1_RenewRequest_serialize, request)));
  return {};
}

Status Dataset::Seal(std::span<const resident_metadata> metadata,
                     std::span<const resident_metadata> labels, std::string_view digest) {
  if (!info_.handle_kind)
    return Fail(kInvalidArgument, "there is nothing to seal. Allocate first.");
  Arena arena;
  ASSIGN_OR_RETURN(auto* request, NewSealRequest(arena, metadata, labels, digest));
  resident_v1_SealRequest_set_lease_id(request, lease_id_);
  if (is_loader() && !unmapped_ && generation_ == ProcessGeneration()) {
    protected_ = true;
    RETURN_IF_ERROR(Protect(target_, mapping_, lease_->segments()));
    ASSIGN_OR_RETURN(const std::string samples,
                     Gather(target_, context_.get(), mapping_, sample_offsets_, kSampleSize));
    resident_v1_SealRequest_set_samples(request, arena.Copy(samples));
  }
  ASSIGN_OR_RETURN(
      const std::string reply,
      CallAsLoader("Seal", arena.Serialize(resident_v1_SealRequest_serialize, request)));
  ASSIGN_OR_RETURN(const auto* response, arena_.Parse(resident_v1_SealResponse_parse, reply));
  context_ = {};
  info_.dropped_durable_copy = resident_v1_SealResponse_dropped_durable_copy(response);
  if (const auto* shared = resident_v1_SealResponse_acquired(response)) {
    const Status moved =
        MoveTo(shared).transform_error([this](const Error& error) { return ToLoaderError(error); });
    if (!moved || resident_v1_AcquireResponse_rearranged(shared)) return moved;
  }
  for (const resident_metadata& entry : metadata) {
    contents_.AddMetadata({entry.key, entry.key_size}, {entry.value, entry.value_size});
  }
  Describe(resident_v1_SealResponse_lease(response));
  return KeepAcrossRestarts(resident_v1_SealResponse_lease(response));
}

Status Dataset::PrepareToWrite(const resident_v1_AcquireResponse* allocated) {
  const std::span<const SegmentFd> segments = lease_->segments();
  const size_t borrowed = std::ranges::count_if(
      Repeated(resident_v1_AcquireResponse_segments, allocated), resident_v1_Segment_borrowed);
  borrowed_size_ = TotalSize(segments.first(borrowed));
  RETURN_IF_ERROR(Unprotect(target_, mapping_, segments, borrowed));
  if (!target_.gpu) return {};
  ASSIGN_OR_RETURN(context_, LoaderContext(*target_.gpu));
  if (borrowed_size_ >= mapped_size_) return {};
  return Clear(*target_.gpu, context_.get(), mapping_.get() + borrowed_size_,
               mapped_size_ - borrowed_size_);
}

// Maps the memory that has replaced the loader's own. In the canonical layout it keeps its address.
Status Dataset::MoveTo(const resident_v1_AcquireResponse* shared) {
  const Deadline deadline = DeadlineAfter(call_timeout_ms_);
  if (resident_v1_AcquireResponse_rearranged(shared))
    return UseResponse(shared, std::nullopt, deadline);
  RETURN_IF_ERROR(lease_->Redeem(shared, std::nullopt, deadline));
  if (!target_.gpu) return Protect(target_, mapping_, lease_->segments());
  mapping_ = {};
  ASSIGN_OR_RETURN(mapping_, MapAt(*target_.gpu, addresses_, lease_->segments()));
  return {};
}

Status Dataset::CheckWithinMapping(uint64_t offset, uint64_t size) const {
  if (offset <= mapped_size_ && size <= mapped_size_ - offset) return {};
  return Fail(kInvalidArgument, size, " bytes at ", offset, " do not fit the dataset's ",
              mapped_size_, ".");
}

Result<std::string> Dataset::CallAsLoader(std::string_view method, std::string_view request) {
  if (!is_loader() || generation_ != ProcessGeneration()) {
    return Fail(kInvalidArgument, "this process is not the loader of ", Quote(info_.name), ".");
  }
  lease_->timed_out = false;
  return lease_->session()
      ->Call(method, request, DeadlineAfter(call_timeout_ms_))
      .transform_error([this](const Error& error) { return ToLoaderError(error); });
}

Error Dataset::ToLoaderError(const Error& error) {
  lease_->timed_out = error.Is(kDeadlineExceeded);
  if (lease_->session()->alive() || error.Is(kCancelled)) return error;
  return Fail(kServerUnavailable, "the server stopped before ", Quote(info_.name),
              " was sealed. Release it, and acquire it again.")
      .error();
}

}  // namespace resident::client

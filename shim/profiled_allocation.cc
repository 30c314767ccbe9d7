#include "shim/profiled_allocation.h"

#include "shim/transfers.h"

namespace resident::shim {
namespace {

constexpr std::string_view kProvisional =
    "a process ended before the final check, so its last writes may have been missed";

}  // namespace

Result<bool> ProfiledAllocation::Upload(const Piece& piece) {
  if (!contents_.empty() || written_.OverlapsUpload(piece.extent())) {
    return BeforeWrite(kRewritten).transform([] { return false; });
  }
  RETURN_IF_ERROR(Transfers(location().gpu, location().context).Write(location().start, piece));
  written_.AddUpload(piece.extent());
  has_nonconstant_upload_ = has_nonconstant_upload_ || !piece.IsConstant();
  if (written_.IsFull()) RETURN_IF_ERROR(PrepareForLaunch(/*launching_graph=*/false));
  return true;
}

Result<bool> ProfiledAllocation::Memset(const Fill& fill) {
  if (!contents_.empty() || written_.OverlapsUpload(fill.extent)) {
    return BeforeWrite(kRewritten).transform([] { return false; });
  }
  written_.AddFill(fill);
  has_memsets_ = true;
  return false;
}

Status ProfiledAllocation::BeforeRead() {
  return written_.has_uploads() ? PrepareForLaunch(/*launching_graph=*/false) : BeforeWrite({});
}

Status ProfiledAllocation::BeforeWrite(std::string_view why) {
  Inspect(/*wait=*/true);
  FinishProfiling(why);
  return {};
}

Result<Owned<bool>> ProfiledAllocation::BeforeCapturedWrite() {
  return BeforeWrite(kRewritten).transform([] { return Owned<bool>(); });
}

bool ProfiledAllocation::needs_preparation() const {
  return !is_untracked() && contents_.empty() && (!kernel_may_have_written_ || !written_.empty());
}

Status ProfiledAllocation::PrepareForLaunch(bool /*launching_graph*/) {
  if (!needs_preparation()) return {};
  if (!written_.has_uploads()) {
    written_ = Extents(location().size);
    kernel_may_have_written_ = true;
  } else if (!written_.IsShareable(kernel_may_have_written_)) {
    FinishProfiling(kUsedEarly);
  } else if (!has_nonconstant_upload_) {
    FinishProfiling(kConstant);
  } else {
    if (has_memsets_) AwaitDevice();
    ASSIGN_OR_RETURN(contents_, ReadContents());
    if (const auto earlier = profiling_.by_contents.find(contents_);
        earlier != profiling_.by_contents.end()) {
      ProfiledAllocation& other = *earlier->second;
      other.Inspect(/*wait=*/true);  // So far it would have been shared without --duplicates.
      profiling_.duplicated.insert(contents_);
      if (!other.is_untracked()) other.ReportUnchanged(kProvisional);
    }
    profiling_.by_contents.emplace(contents_, this);
    ReportUnchanged(kProvisional);
    UpdatePeak();
  }
  return {};
}

void ProfiledAllocation::BeforeFree() { FinishProfiling({}); }

void ProfiledAllocation::Inspect(bool wait) {
  if (contents_.empty() || is_untracked()) return;
  if (wait) AwaitDevice();
  const Result<std::string> contents = ReadContents();
  if (contents == contents_) return ReportUnchanged(wait ? "" : kProvisional);
  if (!contents) return;
  if (is_duplicate()) {
    profiling_.report.Add(location().size, Outcome::kChangedDuplicate, kDuplicate);
    return FinishProfiling(kDuplicate);
  }
  profiling_.report.Add(location().size, Outcome::kChanged, "a kernel wrote to it");
  ReportOutcome(Outcome::kUnchanged,
                {});  // This entry no longer counts, because its size is now unsafe.
  FinishProfiling({});
}

Result<std::string> ProfiledAllocation::ReadContents() const {
  Hasher hasher;
  RETURN_IF_ERROR(Transfers(location().gpu, location().context)
                      .Read(location().start, {0, location().size}, [&](const Piece& piece) {
                        hasher.Add(piece.bytes);
                        return true;
                      }));
  return location().gpu.id.text + Hex(BytesOf({hasher.Finish()}));
}

void ProfiledAllocation::ReportUnchanged(std::string_view caveat) {
  ReportOutcome(is_duplicate() ? Outcome::kUnchangedDuplicate : Outcome::kUnchanged, caveat);
}

void ProfiledAllocation::UpdatePeak() {
  uint64_t total = 0;
  for (const auto& [contents, profiled] : profiling_.by_contents)
    total += profiled->location().size;
  profiling_.peak = std::max(profiling_.peak, total);
  profiling_.report.Set(0, profiling_.peak, Outcome::kPeak, {});
}

// If the device stays busy, the caller reads the bytes as they are.
void ProfiledAllocation::AwaitDevice() {
  profiling_.gate.TryPause(location().gpu, location().context, profiling_.settings.stall_timeout);
}

// Stops tracking the allocation. Reports `why`, unless it is empty or nothing was uploaded.
void ProfiledAllocation::FinishProfiling(std::string_view why) {
  if (is_untracked()) return;
  if (!why.empty() && written_.has_uploads()) ReportOutcome(Outcome::kPrivate, why);
  std::erase_if(profiling_.by_contents, [this](const auto& entry) { return entry.second == this; });
  StopTracking();
}

}  // namespace resident::shim

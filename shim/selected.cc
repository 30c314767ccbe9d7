#include "shim/selected.h"

#include <algorithm>

namespace resident::shim {
namespace {

constexpr std::string_view kCaptured = "a graph writes to it";
constexpr std::string_view kBusy = "the GPU was too busy to exchange its memory";

std::string Differs(const Nominee& nominee) {
  return nominee.key.empty() ? "its bytes differ from " + Quote(nominee.name)
                             : "too many other uploads look like it";
}

}  // namespace

Result<std::shared_ptr<Allocation>> Selected::Create(Sharing& sharing, const Gpu& gpu,
                                                     CUcontext context, uint64_t size) {
  ASSIGN_OR_RETURN(AddressRange range, AddressRange::Reserve(gpu, context, size, sharing.traffic));
  const Place place{gpu, context, range.start(), size};
  return std::make_shared<Selected>(sharing, place, std::move(range));
}

Selected::Selected(Sharing& sharing, const Place& place, AddressRange range)
    : Allocation(place, sharing.report),
      sharing_(sharing),
      nominator_(place.size, sharing.server.Named(place.size),
                 sharing.settings.SizeRuleFor(place.size)),
      written_(place.size),
      range_(std::move(range)) {
  sharing_.allocations.insert(this);
  Tell(Outcome::kPrivate, "uploads never filled it");
}

Result<bool> Selected::Upload(const Piece& piece) {
  if (state_ == State::kShared || state_ == State::kPrivate ||
      written_.OverlapsUpload(piece.extent())) {
    return BeforeWrite(kRewritten).transform([] { return false; });
  }
  Transfers transfers = NewTransfers();
  if (nominator_.Observe(piece) && is_unsealed()) {  // Others would look for it under the new key.
    RETURN_IF_ERROR(Withdraw(transfers, State::kOpen, kUsedEarly));
  }
  const bool whole = piece.bytes.size() == place().size;
  if (state_ == State::kOpen && whole && !nominator_.awaits_variety()) {
    // Nothing of the private memory is needed, so it goes first and makes room.
    if (const std::optional<Traffic::Halt> halt = TryToStop()) {
      range_.Vacate();
      state_ = State::kEmpty;
      exposed_ = false;
    } else {
      RETURN_IF_ERROR(Withdraw(transfers, State::kPrivate, kBusy));
    }
  }
  RETURN_IF_ERROR(Take(transfers, piece));
  written_.AddUpload(piece.extent());
  if (written_.IsFull() && !(whole && state_ == State::kOpen)) RETURN_IF_ERROR(Finish(transfers));
  return true;
}

Result<bool> Selected::Memset(const Fill& fill) {
  if (state_ == State::kShared || state_ == State::kPrivate ||
      written_.OverlapsUpload(fill.extent)) {
    return BeforeWrite(kRewritten).transform([] { return false; });
  }
  written_.AddFill(fill);
  if (state_ == State::kOpen) return false;
  Transfers transfers = NewTransfers();
  if (written_.IsFull()) RETURN_IF_ERROR(Finish(transfers));
  return true;
}

Status Selected::BeforeRead() {
  if (!written_.has_uploads()) return BeforeWrite(kNeverUploaded);
  return Settle(/*launching_graph=*/false);
}

Status Selected::BeforeWrite(std::string_view why) {
  if (state_ == State::kPrivate) return {};
  Traffic::Halt halt;
  if (state_ == State::kShared) {
    ASSIGN_OR_RETURN(halt, sharing_.traffic.Stop(place().gpu, place().context));
  }
  return Unshare(why);
}

// The memory cannot be exchanged until the capture has ended, and meanwhile the driver would refuse
// to capture a write to it.
Result<Owned<bool>> Selected::BeforeCapturedWrite() {
  if (state_ != State::kShared)
    return BeforeWrite(kCaptured).transform([] { return Owned<bool>(); });
  doomed_ = true;
  RETURN_IF_ERROR(range_.SetWritable(true));
  return Owned<bool>(true, [this](bool) { std::ignore = range_.SetWritable(false); });
}

Status Selected::BeforeQuery() {
  Transfers transfers = NewTransfers();
  return state_ == State::kEmpty ? Withdraw(transfers, State::kOpen, kNeverUploaded) : Status();
}

bool Selected::is_unsettled() const {
  if (state_ == State::kOpen) return !exposed_ || !written_.empty();
  return state_ == State::kEmpty || state_ == State::kFilling ||
         (state_ == State::kShared && doomed_);
}

Status Selected::Settle(bool launching_graph) {
  if (!is_unsettled()) return {};
  if (state_ == State::kShared) {
    return launching_graph || !sharing_.traffic.capturing() ? BeforeWrite(kCaptured) : Status();
  }
  Transfers transfers = NewTransfers();
  if (!written_.has_uploads()) {  // A later upload may still replace all of it.
    RETURN_IF_ERROR(Withdraw(transfers, State::kOpen, kNeverUploaded));
    written_ = Extents(place().size);
    exposed_ = true;
    return {};
  }
  if (!written_.IsShareable(exposed_)) return Withdraw(transfers, State::kPrivate, kUsedEarly);
  RETURN_IF_ERROR(Finish(transfers));
  return state_ == State::kOpen ? Withdraw(transfers, State::kPrivate, {}) : Status();
}

void Selected::BeforeFree() {
  DiscardCopy();
  sharing_.allocations.erase(this);
  state_ = State::kPrivate;
  LeaveAlone();
}

std::string_view Selected::blamed_flag() const {
  return state_ == State::kShared ? copy_->nominee().flag : std::string_view();
}

// Gets the piece into whichever memory the allocation has afterwards.
Status Selected::Take(Transfers& transfers, const Piece& piece) {
  if (state_ == State::kEmpty) {
    nominator_.Rewind();
    RETURN_IF_ERROR(Share(transfers, &piece, std::string(kConstant)));
  } else if (state_ == State::kFilling) {
    const Result<SharedCopy::Difference> difference = copy_->Put(transfers, piece);
    if (!difference) {
      RETURN_IF_ERROR(Withdraw(transfers, State::kPrivate, difference.error().message));
    } else if (*difference) {
      nominator_.Reject(*difference);
      RETURN_IF_ERROR(Share(transfers, &piece, Differs(copy_->nominee())));
    }
  }
  return state_ == State::kFilling ? Status() : transfers.Write(range_.start(), piece);
}

// Finds a dataset for the uploads so far and `next`, if that is not null. Failing that, it goes
// private without `next`. `why` is the reason if there is no nominee to try.
Status Selected::Share(Transfers& transfers, const Piece* next, std::string why) {
  while (nominator_.current()) {
    Nominee nominee = *nominator_.current();
    // The user vouches for one allocation.
    nominee.trusted &= std::ranges::none_of(sharing_.allocations, [&](const Selected* other) {
      return other != this && other->copy_ && other->copy_->nominee().name == nominee.name;
    });
    // The server's own loads wait for nobody, so they can always be waited for.
    const Result<SharedCopy::Difference> difference =
        SharedCopy::Acquire(sharing_.server, place().gpu, nominee, place().size,
                            nominee.key.empty() || MayWait(next))
            .and_then([&](std::unique_ptr<SharedCopy> copy) {
              return MoveTo(transfers, std::move(copy), next);
            });
    if (difference && !*difference) return {};
    if (!difference &&
        (difference.error().Is(kReplicaAbsent) || difference.error().Is(kDeadlineExceeded))) {
      sharing_.has_stalled |= difference.error().Is(kDeadlineExceeded);
      return Withdraw(transfers, State::kOpen,
                      "another process or the server was too slow to load it");
    }
    why = difference ? Differs(nominee) : difference.error().message;
    nominator_.Reject(difference.value_or(std::nullopt));
  }
  return Withdraw(transfers, nominator_.awaits_variety() ? State::kOpen : State::kPrivate, why);
}

// Nothing changes unless `copy` has all the bytes.
Result<SharedCopy::Difference> Selected::MoveTo(Transfers& transfers,
                                                std::unique_ptr<SharedCopy> copy,
                                                const Piece* next) {
  const bool vacant = state_ == State::kEmpty;
  if (vacant) {
    RETURN_IF_ERROR(range_.Map(copy->segments(), /*writable=*/false));
    copy->MappedAt(range_.start());
  }
  Result<SharedCopy::Difference> difference;
  const auto put = [&](const Piece& piece) {
    difference = copy->Put(transfers, piece);
    return difference && !*difference;
  };
  bool same = true;
  for (const Extent& extent : written_.uploads()) {
    ASSIGN_OR_RETURN(same, same ? transfers.Read(range_.start(), extent, put) : false);
  }
  if (!same || (next && !put(*next))) {
    if (vacant) range_.Vacate();
    return difference;
  }
  if (!vacant) RETURN_IF_ERROR(range_.Map(copy->segments(), /*writable=*/false));
  copy->MappedAt(range_.start());
  copy_ = std::move(copy);
  state_ = State::kFilling;
  return std::nullopt;
}

// No more uploads are expected. One that is open joins the shared copy now, if it can.
Status Selected::Finish(Transfers& transfers) {
  if (state_ == State::kOpen) {
    nominator_.Rewind();
    const std::optional<Traffic::Halt> halt = nominator_.current() ? TryToStop() : std::nullopt;
    if (halt) {
      RETURN_IF_ERROR(Share(transfers, nullptr, {}));
    } else {
      Tell(Outcome::kPrivate, nominator_.current() ? kBusy : kConstant);
    }
  }
  return state_ == State::kFilling ? Publish(transfers) : Status();
}

Status Selected::Publish(Transfers& transfers) {
  ASSIGN_OR_RETURN(const bool same, copy_->Put(transfers, written_.fills()));
  if (!same)
    return Withdraw(transfers, State::kPrivate, "its memsets differ from " + Quote(copy_->name()));
  if (IsDuplicate()) {
    RETURN_IF_ERROR(Unshare(kDuplicate));
    sharing_.server.EvictDiscarded();
    return {};
  }

  const Status sealed = copy_->is_unsealed() ? copy_->Seal() : Status();
  state_ = State::kShared;
  Tell(Outcome::kShared, copy_->Describe());
  // Others may read it even so. If there is no room for a copy, it will do as it is.
  if (!sealed && !Withdraw(transfers, State::kPrivate, sealed.error().message)) {
    Tell(Outcome::kPrivate, sealed.error().message);
  }
  return {};
}

// The same bytes twice are the start of scratch buffers, any of which a kernel may write to. So the
// earlier one goes private too.
bool Selected::IsDuplicate() {
  if (copy_->nominee().key.empty()) return false;
  for (Selected* other : sharing_.allocations) {
    if (other->state_ != State::kShared || other->copy_->name() != copy_->name()) continue;
    sharing_.duplicated.insert(copy_->name());
    if (const std::optional<Traffic::Halt> halt = other->TryToStop())
      std::ignore = other->Unshare(kDuplicate);
  }
  return sharing_.duplicated.contains(copy_->name());
}

// Gives it private memory with what it has written. An empty `why` leaves the report as it is.
Status Selected::Withdraw(Transfers& transfers, State state, std::string_view why) {
  if (state_ == State::kFilling && is_unsealed()) {  // Nobody else has seen this memory.
    RETURN_IF_ERROR(range_.SetWritable(true));
  } else if (state_ != State::kOpen || range_.is_vacant()) {
    Status moved;
    const auto move = [&] {
      moved = range_.MapPrivate(transfers, written_.uploads());
      return moved || !moved.error().Is(kOutOfMemory);
    };
    if (!move()) sharing_.server.RetryWithRoom(place().gpu, place().size, move);
    if (!moved) {
      Tell(Outcome::kPrivate, "it could not get memory of its own: " + moved.error().message);
      return moved;
    }
  }
  copy_.reset();
  if (!why.empty()) Tell(Outcome::kPrivate, why);
  const bool memsets_are_owed = std::exchange(state_, state) != State::kOpen;
  if (memsets_are_owed) RETURN_IF_ERROR(transfers.Write(range_.start(), written_.fills()));
  if (state == State::kPrivate) LeaveAlone();  // Last, since other threads then write unhindered.
  return {};
}

// For bytes that turn out not to be read-only data. If this process has made them resident, it
// undoes that.
Status Selected::Unshare(std::string_view why) {
  const bool published = copy_ && copy_->was_loaded() && !is_unsealed();
  DiscardCopy();
  Transfers transfers = NewTransfers();
  RETURN_IF_ERROR(Withdraw(transfers, State::kPrivate, why));
  if (published) sharing_.server.EvictDiscarded();
  return {};
}

void Selected::DiscardCopy() {
  if (copy_ && !copy_->nominee().key.empty() && !is_unsealed())
    sharing_.server.Discard(copy_->name());
}

// A process that others may be waiting for never waits. Nor does one that has met a stall, such as
// a barrier between two pieces, until it has all its pieces.
bool Selected::MayWait(const Piece* next) const {
  if (sharing_.has_stalled && next && next->bytes.size() < place().size) return false;
  return std::ranges::none_of(sharing_.allocations, &Selected::is_unsealed);
}

std::optional<Traffic::Halt> Selected::TryToStop() const {
  return sharing_.traffic.TryToStop(place().gpu, place().context, sharing_.settings.stall_timeout);
}

}  // namespace resident::shim

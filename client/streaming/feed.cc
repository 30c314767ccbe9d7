#include "client/streaming/feed.h"

#include <sys/mman.h>

#include <algorithm>
#include <thread>

#include "client/waiting.h"
#include "common/digest.h"
#include "common/host_mapping.h"

namespace resident::client {
namespace {

using device::internal::Board;
using device::internal::Load;

constexpr uint64_t kDefaultWaitMilliseconds = 30'000;
constexpr uint64_t kLongestWaitMilliseconds = uint64_t{1} << 40;

// A kernel counts its blocks, and the units in a row, in 32 bits.
constexpr uint64_t kMaxRowSize = uint64_t{1} << 30;
constexpr uint64_t kMaxGatherSize = uint64_t{1} << 40;

constexpr const char* kPagingHasEnded = " No more pages come until it is acquired again.";

std::string TextIn(std::span<const char> field) {
  return {field.begin(), std::ranges::find(field, '\0')};
}

bool HasWholeRows(const resident_tensor& tensor) {
  if (tensor.rank == 0 || (tensor.shape[0] > 0 && tensor.size % tensor.shape[0] != 0)) return false;
  int64_t stride = 1;
  for (size_t axis = tensor.rank; tensor.size > 0 && axis-- > 0; stride *= tensor.shape[axis]) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != stride) return false;
  }
  return true;
}

}  // namespace

Result<const resident_v1_AcquireResponse*> Feed::Acquire(const std::shared_ptr<Session>& session,
                                                         Arena& arena,
                                                         resident_v1_AcquireRequest* request,
                                                         Deadline deadline) {
  session_ = session;
  if (paged_) {
    auto* paged = arena.New(resident_v1_AcquirePagedRequest_new);
    resident_v1_AcquirePagedRequest_set_acquire(paged, request);
    resident_v1_AcquirePagedRequest_set_cache_bytes(paged, options_.cache_bytes);
    resident_v1_AcquirePagedRequest_set_may_spill(paged, options_.may_spill != 0);
    const auto bytes = arena.Serialize(resident_v1_AcquirePagedRequest_serialize, paged);
    ASSIGN_OR_RETURN(const std::string reply,
                     session->Call("Streaming/AcquirePaged", bytes, deadline));
    ASSIGN_OR_RETURN(const auto* response,
                     arena.Parse(resident_v1_AcquirePagedResponse_parse, reply));
    table_offset_ = resident_v1_AcquirePagedResponse_table_offset(response);
    const std::string_view ticket = View(resident_v1_AcquirePagedResponse_board(response));
    is_whole_ = ticket.empty();
    RETURN_IF_ERROR(is_whole_ ? MapPrivateBoard() : MapBoard(ticket, deadline));
    return resident_v1_AcquirePagedResponse_acquired(response);
  }
  auto* early = arena.New(resident_v1_AcquireEarlyRequest_new);
  resident_v1_AcquireEarlyRequest_set_acquire(early, request);
  for (const char* name : std::span(options_.first, options_.first_count)) {
    if (name && IsUtf8(name))
      arena.Add(resident_v1_AcquireEarlyRequest_add_first, early, arena.Copy(name));
  }
  const auto bytes = arena.Serialize(resident_v1_AcquireEarlyRequest_serialize, early);
  ASSIGN_OR_RETURN(const std::string reply,
                   session->Call("Streaming/AcquireEarly", bytes, deadline));
  ASSIGN_OR_RETURN(const auto* response,
                   arena.Parse(resident_v1_AcquireEarlyResponse_parse, reply));
  const std::span order = Repeated(resident_v1_AcquireEarlyResponse_order, response);
  positions_.resize(order.size());
  for (uint32_t position = 0; position < order.size(); ++position)
    positions_.at(order[position]) = position;
  RETURN_IF_ERROR(MapBoard(View(resident_v1_AcquireEarlyResponse_board(response)), deadline));
  return resident_v1_AcquireEarlyResponse_acquired(response);
}

Lease::Receipt Feed::receipt() const {
  if (paged_) return nullptr;
  return [mapping = board_] {
    const Board& board = *reinterpret_cast<const Board*>(mapping->get());
    return std::string(board.receipt, std::min(Load(&board.receipt_size), sizeof board.receipt));
  };
}

Status Feed::Open(const Dataset& dataset) {
  using device::internal::kPageSize;
  const uint64_t wait =
      options_.wait_timeout_ms ? options_.wait_timeout_ms : kDefaultWaitMilliseconds;
  name_ = Quote(dataset.info().name);
  feed_ = {.size = dataset.info().size,
           .timeout_ns = std::min(wait, kLongestWaitMilliseconds) * 1'000'000,
           .board = board_->get()};
  constexpr size_t kLedgerWords = sizeof(device::internal::Ledger) / sizeof(uint64_t);
  const uint64_t pages = paged_ ? RoundUp(feed_.size, kPageSize) / kPageSize : 0;
  std::vector<uint64_t> ledger(kLedgerWords + pages);

  // A whole dataset has each page in the slot of the same number. Nothing is ever requested, so
  // the ledger's words for requests can hold that page table.
  for (uint64_t page = 0; is_whole_ && page < pages; ++page) {
    ledger[kLedgerWords + page] = device::internal::EntryFor(page, 0);
  }
  if (const Gpu* gpu = dataset.target().gpu) {
    ASSIGN_OR_RETURN(gpu_, GpuFeed::Open(*gpu, ledger, feed_));
  } else {
    host_ledger_ = std::move(ledger);
    feed_.ledger = host_ledger_.data();
  }
  if (!paged_) return {};
  feed_.slots = dataset.mapping();
  feed_.table = dataset.mapping() + table_offset_;
  if (is_whole_) feed_.table = static_cast<const uint64_t*>(feed_.ledger) + kLedgerWords;
  return {};
}

Status Feed::Check() {
  RETURN_IF_ERROR(CheckServer());
  if (const uint64_t fault = Load(&board().fault))
    return FaultToError(static_cast<device::Status>(fault));
  if (!Load(&board().out_of_range) || !device::internal::Exchange(&board().out_of_range, 0))
    return {};
  return FaultToError(device::Status::kOutOfRange);
}

uint64_t Feed::arrived() const { return Load(&board().arrived); }

uint64_t Feed::MilestoneOf(const resident_tensor* tensor) const {
  if (!tensor) return feed_.size;
  uint64_t blocks = 0;
  for (uint64_t block = tensor->offset / kBlockSize;
       tensor->size > 0 && block < BlocksIn(tensor->offset + tensor->size); ++block) {
    blocks = std::max(blocks, (block < positions_.size() ? positions_[block] : block) + 1);
  }
  return std::min(blocks * kBlockSize, feed_.size);
}

// With `use_stall_timeout`, gives up after the same time without progress as a kernel would.
Status Feed::Await(uint64_t milestone, Deadline deadline, bool use_stall_timeout) const {
  RETURN_IF_ERROR(CheckMilestone(milestone));
  for (uint64_t seen = UINT64_MAX;;) {
    // Checked before the board is read, so that a stopping server's final update is not missed.
    const bool alive = session_->alive();
    const uint64_t now = arrived();
    if (now >= milestone) return {};
    RETURN_IF_ERROR(CheckServer());
    if (!alive) return FaultToError(device::Status::kServerGone);
    if (use_stall_timeout && std::exchange(seen, now) != now) {
      deadline = DeadlineIn(std::chrono::nanoseconds(feed_.timeout_ns));
    }
    if (DeadlineIn({}) >= deadline) {
      return Fail(kDeadlineExceeded, name_, " has loaded only ", ByteSize(now), " of ",
                  ByteSize(feed_.size), " so far.");
    }
    RETURN_IF_ERROR(Ticker::Pause(std::chrono::milliseconds(1)));
  }
}

Status Feed::AwaitOn(void* stream, uint64_t milestone) const {
  if (!gpu_) return Await(milestone, kNoDeadline, /*use_stall_timeout=*/true);
  RETURN_IF_ERROR(CheckMilestone(milestone));
  if (arrived() >= milestone) return {};
  RETURN_IF_ERROR(CheckServer());
  return gpu_->Launch(GpuFeed::kWait, {feed_, milestone}, stream);
}

Status Feed::Gather(const resident_rows& rows, void* to, void* stream) const {
  ASSIGN_OR_RETURN(const Job job, JobFor(rows));
  return Gather(job, to, stream);
}

Status Feed::GatherChecked(const resident_rows& rows, void* to, void* stream) {
  ASSIGN_OR_RETURN(Job job, JobFor(rows));
  size_t slot = 0;
  while (outcomes_in_use_[slot].test_and_set()) {
    slot = (slot + 1) % outcomes_in_use_.size();
    if (slot == 0) std::this_thread::yield();
  }
  const Owned<std::atomic_flag*> held(&outcomes_in_use_[slot],
                                      [](std::atomic_flag* flag) { flag->clear(); });
  device::internal::Outcome& outcome = board().outcomes[slot] = {};
  // This is the outcome's address on the device.
  job.outcome = &static_cast<Board*>(feed_.board)->outcomes[slot];
  RETURN_IF_ERROR(Gather(job, to, stream));
  if (gpu_) RETURN_IF_ERROR(gpu_->Synchronize(stream));

  const auto status = static_cast<device::Status>(Load(&outcome.status));
  if (status == device::Status::kOk) return {};
  if (status == device::Status::kOutOfRange) {
    return Fail(kIndexOutOfRange, "the id ", static_cast<int64_t>(Load(&outcome.id)),
                " is outside ", name_, ", which has ", job.rows, " rows.");
  }
  RETURN_IF_ERROR(CheckServer());
  return FaultToError(status);
}

Status Feed::Gather(Job job, void* to, void* stream) const {
  if (job.count == 0 || job.row_size == 0) return {};
  if (!to) return Fail(kInvalidArgument, "a required argument is NULL.");
  job.to = static_cast<char*>(to);
  if (gpu_) return gpu_->Launch(GpuFeed::kGather, job, stream);
  GatherOnHost(job);
  return {};
}

Status Feed::Prefetch(const resident_rows& rows, void* stream) const {
  ASSIGN_OR_RETURN(const Job job, JobFor(rows));
  if (job.count == 0) return {};
  if (gpu_) return gpu_->Launch(GpuFeed::kPrefetch, job, stream);
  PrefetchOnHost(job);
  return {};
}

Board& Feed::board() const { return *reinterpret_cast<Board*>(board_->get()); }

Status Feed::MapBoard(std::string_view ticket, Deadline deadline) {
  ASSIGN_OR_RETURN(const Session::Reply reply, session_->Redeem(ticket, deadline));
  if (!reply.descriptor || reply.descriptor->get() < 0) {
    return Fail(kSystemFailed, "the board's descriptor did not arrive. Raise `ulimit -n`.");
  }
  const SegmentFd segment{reply.descriptor->get(), sizeof(Board)};
  ASSIGN_OR_RETURN(Owned<std::byte*> mapping, MapHostSegments({&segment, 1}, /*writable=*/true));
  board_ = std::make_shared<Owned<std::byte*>>(std::move(mapping));
  return {};
}

// No server takes part in the reads of a whole dataset, but kernels report their errors on a board.
Status Feed::MapPrivateBoard() {
  void* board =
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (board == MAP_FAILED) return SystemFailure("mmap");
  board_ = std::make_shared<Owned<std::byte*>>(static_cast<std::byte*>(board),
                                               [](std::byte* at) { munmap(at, sizeof(Board)); });
  return {};
}

Status Feed::CheckServer() const {
  const uint64_t code = Load(&board().failure);
  if (code == 0) return {};
  return Failure(Error{static_cast<Code>(code), TextIn(board().reason),
                       TextIn(board().message) + (paged_ ? kPagingHasEnded : "")});
}

Status Feed::CheckMilestone(uint64_t milestone) const {
  if (paged_) return Fail(kInvalidArgument, name_, " is paged, and never arrives whole.");
  if (milestone <= feed_.size) return {};
  return Fail(kIndexOutOfRange, name_, " has ", feed_.size, " bytes, not ", milestone, ".");
}

Failure Feed::FaultToError(device::Status fault) const {
  if (fault == device::Status::kOutOfRange) {
    return Fail(kIndexOutOfRange, "an index or an offset was outside ", name_, ".");
  }
  if (fault == device::Status::kTimedOut || fault == device::Status::kRingFull) {
    return Fail(fault == device::Status::kTimedOut ? kDeadlineExceeded : kTooManyRequests,
                fault == device::Status::kTimedOut ? "no data arrived from "
                                                   : "the request ring was full for ",
                name_, " for ", feed_.timeout_ns / 1'000'000,
                " ms. Check its source, and acquire it again, perhaps with a longer wait timeout.");
  }
  return Fail(kServerUnavailable, "the server stopped while a reader was waiting for ", name_,
              ". Acquire it again.");
}

Result<Job> Feed::JobFor(const resident_rows& rows) const {
  if (!paged_) return Fail(kInvalidArgument, name_, " is not paged. Index its tensors as usual.");
  if (!rows.tensor || (rows.count && !rows.ids) || (rows.id_size != 4 && rows.id_size != 8)) {
    return Fail(kInvalidArgument, "rows need a tensor, and ids of 4 or 8 bytes.");
  }
  const resident_tensor& tensor = *rows.tensor;
  if (!HasWholeRows(tensor)) {
    return Fail(kInvalidArgument, Quote(tensor.name),
                " has no contiguous rows. Save it with at least one axis, and in C order",
                " rather than Fortran's.");
  }
  const uint64_t length = tensor.shape[0];
  const uint64_t row_size = length ? tensor.size / length : 0;
  if (length == 0 && rows.count > 0) return Fail(kIndexOutOfRange, name_, " has no rows.");
  if (row_size > kMaxRowSize || rows.count > kMaxGatherSize / std::max<uint64_t>(row_size, 4)) {
    return Fail(kInvalidArgument, "a row may have at most ", ByteSize(kMaxRowSize),
                ", and one call may gather at most ", ByteSize(kMaxGatherSize), ".");
  }
  return Job{feed_, 0, rows.ids, rows.id_size, rows.count, tensor.offset, length, row_size};
}

}  // namespace resident::client

// The logic of the library's kernels, which also runs on the CPU for a dataset on the host.
#pragma once

#include "resident_device.hpp"

namespace resident::client {

// The single argument of each kernel. The wait kernel uses only `feed` and `milestone`.
struct Job {
  resident_feed feed;
  uint64_t milestone;
  const void* ids;
  uint64_t id_size;
  uint64_t count;
  uint64_t tensor_offset;
  uint64_t rows;
  uint64_t row_size;
  char* to;
  device::internal::Outcome* outcome;  // Null unless the gather is checked.
};

// On a GPU a gather treats its output as a flat array. Each thread copies a few units, of the
// widest size that divides a row.
inline constexpr unsigned kThreadsPerBlock = 256;
inline constexpr unsigned kUnitsPerThread = 4;

RESIDENT_ANYWHERE uint64_t UnitOf(const Job& job) {
  const uint64_t bits = job.row_size | reinterpret_cast<uintptr_t>(job.to);
  return bits % 16 == 0 ? 16 : bits % 4 == 0 ? 4 : 1;
}

// An offset past the end of any dataset, even after an offset within a row is added.
inline constexpr uint64_t kNoRow = uint64_t{1} << 62;

RESIDENT_ANYWHERE uint64_t IdAt(const Job& job, uint64_t index) {
  return job.id_size == 8 ? static_cast<const int64_t*>(job.ids)[index]
                          : static_cast<const int32_t*>(job.ids)[index];
}

RESIDENT_ANYWHERE uint64_t OffsetOfRow(const Job& job, uint64_t index) {
  const uint64_t id = IdAt(job, index);
  return id < job.rows ? job.tensor_offset + (id * job.row_size) : kNoRow;
}

RESIDENT_ANYWHERE device::Status PrefetchRow(const Job& job, uint64_t index) {
  return device::Prefetch(job.feed, OffsetOfRow(job, index), job.row_size);
}

RESIDENT_ANYWHERE void MarkUnread(const Job& job, uint64_t at, uint64_t size, device::Status why) {
  memset(job.to + at, 0xFF, size);
  const bool is_out_of_range = why == device::Status::kOutOfRange;
  if (job.outcome) {
    if (is_out_of_range) device::internal::Store(&job.outcome->id, IdAt(job, at / job.row_size));
    device::internal::Store(&job.outcome->status, static_cast<uint64_t>(why));
  } else if (is_out_of_range) {
    device::internal::OutOfRange(job.feed);
  }
}

// Fills pieces of the output in whichever order they arrive. Each piece is `size` bytes of one row.
// The pieces begin at `start` and are `stride` bytes apart, and `wanted` has a bit for each.
template <int kMaxPieces>
RESIDENT_ANYWHERE void GatherPieces(const Job& job, uint64_t start, uint64_t stride, uint64_t size,
                                    uint64_t wanted) {
  device::Read reads[kMaxPieces];  // NOLINT(*-c-arrays)
  for (int piece = 0; piece < kMaxPieces; ++piece) {
    if (!(wanted >> piece & 1)) continue;
    const uint64_t at = start + (piece * stride);
    const uint64_t row = OffsetOfRow(job, at / job.row_size);
    if (row == kNoRow) {
      MarkUnread(job, at, size, device::Status::kOutOfRange);
    } else {
      reads[piece] = {job.feed, row + (at % job.row_size), size, job.to + at};
    }
  }
  for (int piece = 0; (piece = device::WaitAny(reads, kMaxPieces)) >= 0;) {
    const device::Status status = reads[piece].status();
    if (status != device::Status::kOk) MarkUnread(job, start + (piece * stride), size, status);
  }
}

inline void GatherOnHost(const Job& job) {
  constexpr int kWindow = 32;
  for (uint64_t row = 0; row < job.count; row += kWindow) {
    const uint64_t rows = job.count - row < kWindow ? job.count - row : kWindow;
    GatherPieces<kWindow>(job, row * job.row_size, job.row_size, job.row_size,
                          (uint64_t{1} << rows) - 1);
  }
}

inline void PrefetchOnHost(const Job& job) {
  for (uint64_t row = 0; row < job.count; ++row) {
    if (PrefetchRow(job, row) == device::Status::kRingFull) return;
  }
}

}  // namespace resident::client

#include "client/streaming/kernels.h"

namespace resident::client {
namespace {

using namespace device::internal;

__device__ __noinline__ void GatherMissed(const Job& job, uint64_t start, uint64_t unit,
                                          uint64_t missed) {
  GatherPieces<kUnitsAThread>(job, start, kThreadsABlock * unit, unit, missed);
}

// TryCopy for all of a thread's units at once, so that their loads overlap and share one fence.
template <typename Unit>
__device__ void GatherUnits(const Job& job) {
  const uint32_t units_a_row = job.row_size / sizeof(Unit);
  const uint64_t first = uint64_t{blockIdx.x} * kThreadsABlock * kUnitsAThread;
  const uint64_t first_row = first / units_a_row;
  const uint32_t skipped = first - (first_row * units_a_row) + threadIdx.x;
  Unit* const to = reinterpret_cast<Unit*>(job.to) + first + threadIdx.x;

  uint64_t offsets[kUnitsAThread];
  uint64_t entries[kUnitsAThread];
  Unit units[kUnitsAThread];
  uint32_t missed = 0;
#pragma unroll
  for (unsigned i = 0; i < kUnitsAThread; ++i) {
    const uint32_t place = skipped + (i * kThreadsABlock);
    const uint64_t row = first_row + (place / units_a_row);
    missed |= (row < job.count) << i;
    offsets[i] =
        (row < job.count ? OffsetOfRow(job, row) : kNoRow) + (place % units_a_row * sizeof(Unit));
  }
#pragma unroll
  for (unsigned i = 0; i < kUnitsAThread; ++i) {
    entries[i] = offsets[i] < kNoRow ? EntryAt(job.feed, offsets[i]) : 0;
  }
#pragma unroll
  for (unsigned i = 0; i < kUnitsAThread; ++i) {
    if (!(entries[i] & kPresent)) continue;
    units[i] = LoadData(reinterpret_cast<const Unit*>(AddressOf(job.feed, entries[i], offsets[i])));
  }
  Fence();
#pragma unroll
  for (unsigned i = 0; i < kUnitsAThread; ++i) {
    if (entries[i] & kPresent && EntryAt(job.feed, offsets[i]) == entries[i]) missed ^= 1 << i;
  }
#pragma unroll
  for (unsigned i = 0; i < kUnitsAThread; ++i) {
    if (entries[i] & kPresent) to[i * kThreadsABlock] = units[i];
  }
  if (missed) GatherMissed(job, (first + threadIdx.x) * sizeof(Unit), sizeof(Unit), missed);
}

}  // namespace

extern "C" __global__ void resident_wait_kernel(const __grid_constant__ Job job) {
  device::WaitFor(job.feed, job.milestone);
}

extern "C" __global__ void resident_prefetch_kernel(const __grid_constant__ Job job) {
  const uint64_t index = (uint64_t{blockIdx.x} * kThreadsABlock) + threadIdx.x;
  if (index < job.count) PrefetchRow(job, index);
}

extern "C" __global__ void __launch_bounds__(kThreadsABlock, 4)
    resident_gather_kernel(const __grid_constant__ Job job) {
  const uint64_t unit = UnitOf(job);
  if (unit == 16) GatherUnits<uint4>(job);
  if (unit == 4) GatherUnits<uint32_t>(job);
  if (unit == 1) GatherUnits<unsigned char>(job);
}

}  // namespace resident::client

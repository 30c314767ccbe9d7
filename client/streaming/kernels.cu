#include "client/streaming/kernels.h"

namespace resident::client {
namespace {

using namespace device::internal;

__device__ __noinline__ void GatherMissed(const Job& job, uint64_t start, uint64_t unit,
                                          uint64_t missed) {
  GatherPieces<kUnitsPerThread>(job, start, kThreadsPerBlock * unit, unit, missed);
}

// Does TryCopy for all of a thread's units at once, so that their loads overlap and share one
// fence.
template <typename Unit>
__device__ void GatherUnits(const Job& job) {
  const uint32_t units_per_row = job.row_size / sizeof(Unit);
  const uint64_t first = uint64_t{blockIdx.x} * kThreadsPerBlock * kUnitsPerThread;
  const uint64_t first_row = first / units_per_row;
  const uint32_t skipped = first - (first_row * units_per_row) + threadIdx.x;
  Unit* const to = reinterpret_cast<Unit*>(job.to) + first + threadIdx.x;

  uint64_t offsets[kUnitsPerThread];
  uint64_t entries[kUnitsPerThread];
  Unit units[kUnitsPerThread];
  uint32_t missed = 0;
#pragma unroll
  for (unsigned i = 0; i < kUnitsPerThread; ++i) {
    const uint32_t unit_index = skipped + (i * kThreadsPerBlock);
    const uint64_t row = first_row + (unit_index / units_per_row);
    missed |= (row < job.count) << i;
    offsets[i] = (row < job.count ? OffsetOfRow(job, row) : kNoRow) +
                 (unit_index % units_per_row * sizeof(Unit));
  }
#pragma unroll
  for (unsigned i = 0; i < kUnitsPerThread; ++i) {
    entries[i] = offsets[i] < kNoRow ? EntryAt(job.feed, offsets[i]) : 0;
  }
#pragma unroll
  for (unsigned i = 0; i < kUnitsPerThread; ++i) {
    if (!(entries[i] & kPresent)) continue;
    units[i] = LoadData(reinterpret_cast<const Unit*>(AddressOf(job.feed, entries[i], offsets[i])));
  }
  Fence();
#pragma unroll
  for (unsigned i = 0; i < kUnitsPerThread; ++i) {
    if (entries[i] & kPresent && EntryAt(job.feed, offsets[i]) == entries[i]) missed ^= 1 << i;
  }
#pragma unroll
  for (unsigned i = 0; i < kUnitsPerThread; ++i) {
    if (entries[i] & kPresent) to[i * kThreadsPerBlock] = units[i];
  }
  if (missed) GatherMissed(job, (first + threadIdx.x) * sizeof(Unit), sizeof(Unit), missed);
}

}  // namespace

extern "C" __global__ void resident_wait_kernel(const __grid_constant__ Job job) {
  device::WaitFor(job.feed, job.milestone);
}

extern "C" __global__ void resident_prefetch_kernel(const __grid_constant__ Job job) {
  const uint64_t index = (uint64_t{blockIdx.x} * kThreadsPerBlock) + threadIdx.x;
  if (index < job.count) PrefetchRow(job, index);
}

extern "C" __global__ void __launch_bounds__(kThreadsPerBlock, 4)
    resident_gather_kernel(const __grid_constant__ Job job) {
  const uint64_t unit = UnitOf(job);
  if (unit == 16) GatherUnits<uint4>(job);
  if (unit == 4) GatherUnits<uint32_t>(job);
  if (unit == 1) GatherUnits<unsigned char>(job);
}

}  // namespace resident::client

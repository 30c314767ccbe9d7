// How a reader's threads and the server talk through memory. Programs use resident_device.hpp.
//
// Kernels are compiled with these layouts, so they only ever grow into their padding.
#ifndef RESIDENT_BOARD_HPP_
#define RESIDENT_BOARD_HPP_

#include <chrono>
#include <cstdint>
#include <thread>

#ifdef __CUDACC__
#define RESIDENT_ANYWHERE __host__ __device__ inline
#else
#define RESIDENT_ANYWHERE inline
#endif

// NOLINTBEGIN(readability-non-const-parameter): it does not see through the atomic built-ins.
namespace resident::device::internal {

// A GPU holds back much smaller copies until the copier's next time slice, for milliseconds.
constexpr int kPageBits = 16;
constexpr uint64_t kPageSize = uint64_t{1} << kPageBits;
constexpr uint64_t kRingSize = 8192;

// A page's entry in the table. The upper bits count the uses of its slot, so no value comes twice:
// the server clears kPresent before it refills the slot, and the whole word is the generation.
constexpr uint64_t kPresent = 1;
constexpr int kSlotBits = 23;

RESIDENT_ANYWHERE uint64_t SlotOf(uint64_t entry) { return (entry >> 1) & ((1 << kSlotBits) - 1); }
RESIDENT_ANYWHERE uint64_t EntryFor(uint64_t slot, uint64_t use) {
  return (use << kSlotBits | slot) << 1 | kPresent;
}

// A request in the ring. Its ticket tells it from the one that had its place before.
RESIDENT_ANYWHERE uint64_t RequestFor(uint64_t ticket, uint64_t page) {
  return (ticket + 1) << 32 | page;
}

// Where one of libresident's checked gathers leaves its failure.
struct Outcome {
  uint64_t status;
  uint64_t id;  // One that is out of range.
};
constexpr uint64_t kOutcomeCount = 32;

// Host memory that one lease's reader and the server both map.
struct Board {
  // The server writes these, and never reads them.
  uint64_t beat;     // Its clock in milliseconds, for as long as it serves the board.
  uint64_t arrived;  // Bytes of an early dataset.
  uint64_t taken;    // Requests that have left the ring.
  uint64_t failure;  // A gRPC code, written after the two texts.
  uint64_t receipt_size;
  uint64_t servers_padding[11];
  char reason[64];
  char message[2048];
  char receipt[5376];

  // The reader writes these, and the server reads only the ring.
  uint64_t fault;  // As in Ledger.
  uint64_t out_of_range;
  uint64_t readers_padding[6];
  Outcome outcomes[kOutcomeCount];
  uint64_t ring[kRingSize];
};
static_assert(sizeof(Board) == 8192 + (8 * kRingSize));

// What one reader's threads share, in their own device's memory, where they have atomics and can
// spin without crossing the bus. All zeros at first. A word for each page follows it: the entry at
// which the page was last asked for, with kPresent set.
struct Ledger {
  uint64_t fault;  // The Status that ends all waits.
  uint64_t next_look;
  uint64_t heard;  // The last beat, and above it the millisecond at which it was first seen.
  uint64_t arrived;
  uint64_t taken;
  uint64_t claims;  // Of room in the ring, some of which are about to be given up.
  uint64_t tickets;
  uint64_t padding[9];
};

#ifdef __CUDA_ARCH__

using Word = unsigned long long;

RESIDENT_ANYWHERE uint64_t Load(const uint64_t* at) {
  return *static_cast<const volatile uint64_t*>(at);
}
RESIDENT_ANYWHERE void Store(uint64_t* at, uint64_t value) {
  *static_cast<volatile uint64_t*>(at) = value;
}
RESIDENT_ANYWHERE uint64_t Add(uint64_t* at, uint64_t value) {
  return atomicAdd(reinterpret_cast<Word*>(at), value);
}
RESIDENT_ANYWHERE uint64_t Exchange(uint64_t* at, uint64_t value) {
  return atomicExch(reinterpret_cast<Word*>(at), value);
}
// It may fail for no reason. Of a warp's lanes that aim at one word, only the first tries.
RESIDENT_ANYWHERE bool TryReplace(uint64_t* at, uint64_t old, uint64_t value) {
  unsigned earlier_lanes;
  asm("mov.u32 %0, %%lanemask_lt;" : "=r"(earlier_lanes));
  if (__match_any_sync(__activemask(), reinterpret_cast<Word>(at)) & earlier_lanes) return false;
  return atomicCAS(reinterpret_cast<Word*>(at), old, value) == old;
}
RESIDENT_ANYWHERE void Raise(uint64_t* at, uint64_t value) {
  atomicMax(reinterpret_cast<Word*>(at), value);
}
RESIDENT_ANYWHERE void Fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }
RESIDENT_ANYWHERE void Pause() { __nanosleep(400); }
RESIDENT_ANYWHERE uint64_t Nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Past the multiprocessor's own cache, which does not see a slot being refilled.
using Wide = uint4;
template <typename Unit>
RESIDENT_ANYWHERE Unit LoadData(const Unit* at) {
  return __ldcg(at);
}

#else

inline uint64_t Load(const uint64_t* at) { return __atomic_load_n(at, __ATOMIC_ACQUIRE); }
inline void Store(uint64_t* at, uint64_t value) { __atomic_store_n(at, value, __ATOMIC_RELEASE); }
inline uint64_t Add(uint64_t* at, uint64_t value) {
  return __atomic_fetch_add(at, value, __ATOMIC_ACQ_REL);
}
inline uint64_t Exchange(uint64_t* at, uint64_t value) {
  return __atomic_exchange_n(at, value, __ATOMIC_ACQ_REL);
}
inline bool TryReplace(uint64_t* at, uint64_t old, uint64_t value) {
  return __atomic_compare_exchange_n(at, &old, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}
inline void Raise(uint64_t* at, uint64_t value) {
  for (uint64_t old = Load(at); old < value && !TryReplace(at, old, value);) old = Load(at);
}
inline void Fence() {}  // Every load acquires.
inline void Pause() { std::this_thread::yield(); }
inline uint64_t Nanoseconds() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}

using Wide = uint64_t;
template <typename Unit>
Unit LoadData(const Unit* at) {
  return __atomic_load_n(at, __ATOMIC_ACQUIRE);
}

#endif

}  // namespace resident::device::internal
// NOLINTEND(readability-non-const-parameter)

#endif  // RESIDENT_BOARD_HPP_

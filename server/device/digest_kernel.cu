// XXH3-128 of whole blocks, with one warp for each.
//
// XXH3 reads stripes of 64 bytes into eight 64-bit accumulators, and scrambles those after every
// 16 stripes. Between two scrambles the stripes only add up, so they can be read in parallel. Four
// threads take a stripe, each for one pair of accumulators, and so a warp reads 8 stripes at once.
#include "server/device/digest_kernel.h"

namespace {

using resident::server::DigestJob;
using Word = unsigned long long;
using Pair = ulonglong2;

constexpr Word kPrime32 = 0x9E3779B1;
constexpr Word kFirstPrime64 = 0x9E3779B185EBCA87;
constexpr Word kSecondPrime64 = 0xC2B2AE3D27D4EB4F;
constexpr unsigned kRounds = DigestJob::kBytesPerHash / 1024;
constexpr unsigned kWholeWarp = 0xFFFFFFFF;

// The offsets in the secret at which the keys of these steps begin.
constexpr unsigned kScrambleKeys = 128;
constexpr unsigned kLastStripeKeys = 121;
constexpr unsigned kLowHalfKeys = 11;
constexpr unsigned kHighHalfKeys = 117;

__constant__ Pair kFirstAccumulators[] = {{0xC2B2AE3D, kFirstPrime64},
                                          {kSecondPrime64, 0x165667B19E3779F9},
                                          {0x85EBCA77C2B2AE63, 0x85EBCA77},
                                          {0x27D4EB2F165667C5, kPrime32}};

// This thread's two keys of the eight that begin at `offset`.
__device__ Pair KeysAt(const DigestJob& job, unsigned offset) {
  Pair keys;
  memcpy(&keys, job.secret + offset + (16 * (threadIdx.x % 4)), sizeof keys);
  return keys;
}

// The sum over the threads whose numbers differ only in the bits from `low` to below `high`.
__device__ Word SumOver(Word value, unsigned low, unsigned high) {
  for (unsigned bit = low; bit < high; bit *= 2) value += __shfl_xor_sync(kWholeWarp, value, bit);
  return value;
}

__device__ Word ProductOfHalves(Word word) { return (word & 0xFFFFFFFF) * (word >> 32); }

__device__ Pair TermsOf(Pair data, Pair keys) {
  return {data.y + ProductOfHalves(data.x ^ keys.x), data.x + ProductOfHalves(data.y ^ keys.y)};
}

// Adds a round's 16 stripes, of which this thread has a part of two.
__device__ void Accumulate(Pair& sums, Pair first, Pair second) {
  sums.x += SumOver(first.x + second.x, 4, 32);
  sums.y += SumOver(first.y + second.y, 4, 32);
}

__device__ Word Scramble(Word sum, Word key) { return (sum ^ (sum >> 47) ^ key) * kPrime32; }

// Returns one half of the hash, with its most significant byte first.
__device__ Word Merge(Pair sums, Pair keys, Word start) {
  const Word left = sums.x ^ keys.x;
  const Word right = sums.y ^ keys.y;
  Word half = start + SumOver((left * right) ^ __umul64hi(left, right), 1, 4);
  half = (half ^ (half >> 37)) * 0x165667919E3779F9;
  half ^= half >> 32;
  return (Word{__byte_perm(half, 0, 0x0123)} << 32) | __byte_perm(half >> 32, 0, 0x0123);
}

}  // namespace

extern "C" __global__ void resident_digest_kernel(const __grid_constant__ DigestJob job) {
  const unsigned stripe = threadIdx.x / 4;
  const Pair first_keys = KeysAt(job, 8 * stripe);
  const Pair second_keys = KeysAt(job, 8 * (stripe + 8));
  const Pair scramble_keys = KeysAt(job, kScrambleKeys);
  const Pair* data = static_cast<const Pair*>(job.blocks) + threadIdx.x +
                     (blockIdx.x * (DigestJob::kBytesPerHash / sizeof(Pair)));

  Pair sums = kFirstAccumulators[threadIdx.x % 4];
#pragma unroll 4
  for (unsigned round = 0; round < kRounds - 1; ++round, data += 64) {
    Accumulate(sums, TermsOf(data[0], first_keys), TermsOf(data[32], second_keys));
    sums = {Scramble(sums.x, scramble_keys.x), Scramble(sums.y, scramble_keys.y)};
  }
  const Pair last_keys = stripe == 7 ? KeysAt(job, kLastStripeKeys) : second_keys;
  Accumulate(sums, TermsOf(data[0], first_keys), TermsOf(data[32], last_keys));

  constexpr Word kSize = DigestJob::kBytesPerHash;
  const Pair hash = {Merge(sums, KeysAt(job, kHighHalfKeys), ~(kSize * kSecondPrime64)),
                     Merge(sums, KeysAt(job, kLowHalfKeys), kSize * kFirstPrime64)};
  if (threadIdx.x == 0) static_cast<Pair*>(job.hashes)[blockIdx.x] = hash;
}

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace resident {

// Data is copied and hashed in blocks of this size.
inline constexpr uint64_t kBlockSize = 2 << 20;

constexpr uint64_t RoundUp(uint64_t size, uint64_t step) { return (size + step - 1) / step * step; }
constexpr uint64_t BlocksIn(uint64_t size) { return RoundUp(size, kBlockSize) / kBlockSize; }

// The algorithm name that is stored with a digest.
inline constexpr const char* kDigestAlgorithm = "xxh3-128/2MiB";

// A block's hash, in XXH3's canonical byte order. In a digest that a client supplied, all zeros
// means that the hash is unknown.
using Hash = std::array<unsigned char, 16>;

// The hash of each block of a replica, up to its layout's size. A digest detects accidental
// corruption, not tampering.
using Digest = std::vector<Hash>;

// Returns the stored and transmitted form of a digest: its hashes, concatenated.
std::string_view BytesOf(const Digest& digest);
// Parses the result of BytesOf.
Digest DigestFrom(std::string_view bytes);

Hash HashOf(std::span<const std::byte> block);

// XXH3 mixes these constant bytes into the data.
void CopyDefaultSecret(std::span<unsigned char, 192> secret);

// Returns the hash of `text` in hexadecimal, for use in names and keys.
std::string Fingerprint(std::string_view text);

class Hasher {
 public:
  Hasher();
  ~Hasher();

  void Add(std::span<const std::byte> bytes);

  // Returns the hash of the bytes added since the last Finish, without resetting the hasher.
  Hash Peek() const;
  // Returns the hash of the bytes added since the last Finish, and resets the hasher.
  Hash Finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace resident

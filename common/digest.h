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

// The unit of copying and of digests.
inline constexpr uint64_t kBlockSize = 2 << 20;

constexpr uint64_t RoundUp(uint64_t size, uint64_t step) { return (size + step - 1) / step * step; }
constexpr uint64_t BlocksIn(uint64_t size) { return RoundUp(size, kBlockSize) / kBlockSize; }

// The tag that a stored digest carries.
inline constexpr const char* kDigestAlgorithm = "xxh3-128/2MiB";

// In XXH3's canonical byte order. In a digest that a client gave, all zeros means not known.
using Hash = std::array<unsigned char, 16>;

// The hash of each block of a replica, up to its layout's size. It detects accidents only.
using Digest = std::vector<Hash>;

// A digest as it is stored and sent: its hashes in a row.
std::string_view BytesOf(const Digest& digest);
Digest DigestFrom(std::string_view bytes);

// The hash of a text in hexadecimal, for names and keys.
std::string Fingerprint(std::string_view text);

class Hasher {
 public:
  Hasher();
  ~Hasher();

  void Add(std::span<const std::byte> bytes);

  // The hash of all that was added since the last Finish.
  Hash Peek() const;
  Hash Finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace resident

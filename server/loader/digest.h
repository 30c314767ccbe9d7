#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace resident::server {

// The tag that a stored digest carries.
inline constexpr const char* kDigestAlgorithm = "xxh3-128/2MiB";

// In XXH3's canonical byte order.
using Hash = std::array<unsigned char, 16>;

// The hash of each block of a replica, up to its layout's size. It detects accidents only.
using Digest = std::vector<Hash>;

class Hasher {
 public:
  Hasher();
  ~Hasher();

  void Add(std::span<const std::byte> bytes);

  // The hash of all that was added since the last call.
  Hash Finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace resident::server

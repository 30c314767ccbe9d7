// The argument of the kernel that hashes whole blocks on a GPU. nvcc reads this file too.
#pragma once

#include <cstdint>

namespace resident::server {

struct DigestJob {
  static constexpr unsigned kThreadsPerHash = 32;
  static constexpr uint64_t kBytesPerHash = 2 << 20;

  const void* blocks;
  void* hashes;               // Takes 16 bytes for each block.
  unsigned char secret[192];  // XXH3's default one.
};

}  // namespace resident::server

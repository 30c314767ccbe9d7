#include "common/digest.h"

#include <bit>

#include "common/text.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

extern "C" void xxh3_update_avx2(void* state, const void* bytes, size_t size);

namespace resident {

std::string_view BytesOf(const Digest& digest) {
  return {reinterpret_cast<const char*>(digest.data()), digest.size() * sizeof(Hash)};
}

Digest DigestFrom(std::string_view bytes) {
  Digest digest(bytes.size() / sizeof(Hash));
  bytes.copy(reinterpret_cast<char*>(digest.data()), digest.size() * sizeof(Hash));
  return digest;
}

Hash HashOf(std::span<const std::byte> block) {
  Hasher hasher;
  hasher.Add(block);
  return hasher.Peek();
}

void CopyDefaultSecret(std::span<unsigned char, 192> secret) {
  XXH3_generateSecret_fromSeed(secret.data(), 0);
}

std::string Fingerprint(std::string_view text) {
  return Hex(BytesOf({HashOf(std::as_bytes(std::span(text)))}));
}

struct Hasher::State {
  XXH3_state_t xxh3;
};

Hasher::Hasher() : state_(std::make_unique<State>()) { XXH3_128bits_reset(&state_->xxh3); }

Hasher::~Hasher() = default;

void Hasher::Add(std::span<const std::byte> bytes) {
  if (__builtin_cpu_supports("avx2")) {
    xxh3_update_avx2(&state_->xxh3, bytes.data(), bytes.size());
  } else {
    XXH3_128bits_update(&state_->xxh3, bytes.data(), bytes.size());
  }
}

Hash Hasher::Peek() const {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits_digest(&state_->xxh3));
  return std::bit_cast<Hash>(canonical);
}

Hash Hasher::Finish() {
  const Hash hash = Peek();
  XXH3_128bits_reset(&state_->xxh3);
  return hash;
}

}  // namespace resident

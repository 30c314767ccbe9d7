// XXH3's inner loop, compiled for AVX2. This file is C so that it shares no inline function with
// code that must run on every processor.
#define XXH_INLINE_ALL
#include <xxhash.h>

void xxh3_update_avx2(void* state, const void* bytes, size_t size) {
  XXH3_128bits_update(state, bytes, size);
}

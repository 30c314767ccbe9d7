#pragma once

#include <cuda.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <tuple>
#include <type_traits>

namespace resident::shim {

// Every hooked function takes at most eleven integers or pointers, and on x86-64 a function ignores
// extra arguments. One signature can therefore forward every version of every hooked function with
// its arguments unchanged.
using Word = uint64_t;
using Entry = CUresult(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);

// A driver symbol that the shim also defines.
struct Hook {
  const char* symbol;
  Entry* entry;
  bool per_thread;  // Whether a null stream means the per-thread default stream.
  std::atomic<Entry*> real = nullptr;
};

// A driver call that the program has made and that has not reached the driver yet.
struct Call {
  CUresult Forward() const { return std::apply(real, words); }

  template <typename T>
  T Argument(size_t index) const {
    if constexpr (std::is_pointer_v<T>) {
      return std::bit_cast<T>(words[index]);
    } else {
      return static_cast<T>(words[index]);
    }
  }

  // Returns `given`, or for a null stream the explicit handle of this call's default stream.
  CUstream Stream(CUstream given = nullptr) const {
    if (given) return given;
    return per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  }

  Entry* real;
  bool per_thread;
  const std::array<Word, 11>& words;
};

}  // namespace resident::shim

#pragma once

#include <algorithm>

#include "server/device/device.h"

namespace resident::server {

inline auto NewHeapBuffer(uint64_t size) {
  return std::make_unique_for_overwrite<std::byte[]>(size);  // NOLINT(*-c-arrays)
}

// Runs `fill`, which may block, on ordinary memory. Then passes `write` a Fill that only copies.
Status FillOnHeapThenWrite(uint64_t size, const Upload::Fill& fill, const auto& write) {
  const auto buffer = NewHeapBuffer(size);
  RETURN_IF_ERROR(fill({buffer.get(), size}));
  return write([&](std::span<std::byte> block) {
    std::copy_n(buffer.get(), size, block.data());
    return Status();
  });
}

}  // namespace resident::server

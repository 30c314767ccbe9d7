#pragma once

#include <atomic>
#include <vector>

#include "server/device/ordered_writer.h"

namespace resident::server {

class HostOrderedWriter final : public OrderedWriter {
 public:
  HostOrderedWriter(std::byte* start, uint64_t staging_size)
      : start_(start), staging_(staging_size / sizeof(uint64_t)) {}

  std::span<std::byte> staging() override { return std::as_writable_bytes(std::span(staging_)); }

  Status Send(std::span<const Word> before, std::span<const Copy> copies,
              std::span<const Word> after) override {
    for (const Word& word : before) Write(word);
    for (const auto& [offset, staged_at, size] : copies) {
      for (uint64_t done = 0; done < size; done += sizeof(uint64_t)) {
        Write({offset + done, staging_[(staged_at + done) / sizeof(uint64_t)]});
      }
    }
    for (const Word& word : after) Write(word);
    return {};
  }

 private:
  void Write(const Word& word) const {
    std::atomic_ref(*reinterpret_cast<uint64_t*>(start_ + word.offset))
        .store(word.value, std::memory_order_release);
  }

  std::byte* const start_;
  std::vector<uint64_t> staging_;
};

}  // namespace resident::server

#include "server/sources/direct_reader.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <new>

#include "common/digest.h"
#include "common/owned.h"

namespace resident::server {
namespace {

constexpr uint64_t kSectorSize = 4096;  // The largest in use.
constexpr uint64_t kWindowSize = 2 * kBlockSize;

// It starts with a huge page where it can, so that the disk gets one request in place of several.
// Not from the heap, whose memory keeps the small pages of its earlier uses.
Owned<std::byte*> NewWindow() {
  constexpr size_t kMappedSize = kWindowSize + kBlockSize;  // With room to align it.
  void* const mapping =
      mmap(nullptr, kMappedSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  void* window = mapping;
  size_t room = kMappedSize;
  madvise(std::align(kBlockSize, kWindowSize, window, room), kBlockSize, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(window), [mapping](std::byte*) { munmap(mapping, kMappedSize); }};
}

}  // namespace

Status DirectReader::operator()(uint64_t offset, std::span<std::byte> bytes) {
  const auto has = [&] { return start_ <= offset && offset + bytes.size() <= end_; };
  if (!has() && !refused_) Fill(offset);
  refused_ = !has();
  if (refused_) return file_.Read(offset, bytes);  // If the fault is the file's, this names it.
  std::copy_n(buffer_ + (offset - start_), bytes.size(), bytes.data());
  return {};
}

void DirectReader::Fill(uint64_t offset) {
  thread_local const Owned<std::byte*> window = NewWindow();
  buffer_ = window.get();
  start_ = offset - (offset % kSectorSize);
  const uint64_t size = std::min(RoundUp(limit_, kSectorSize) - start_, kWindowSize);
  const ssize_t count =
      TEMP_FAILURE_RETRY(pread(direct_.get(), buffer_, size, static_cast<off_t>(start_)));
  end_ = start_ + std::max<ssize_t>(count, 0);
}

}  // namespace resident::server

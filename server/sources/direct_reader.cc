#include "server/sources/direct_reader.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <new>

#include "common/digest.h"
#include "common/owned.h"

namespace resident::server {
namespace {

constexpr uint64_t kSectorSize = 4096;  // The largest in use.

// It starts with a huge page where it can, so that the disk gets one request in place of several.
Owned<std::byte*> NewWindow() {
  auto* window = static_cast<std::byte*>(std::aligned_alloc(kBlockSize, 2 * kBlockSize));
  if (!window) throw std::bad_alloc();
  madvise(window, kBlockSize, MADV_HUGEPAGE);
  return {window, std::free};
}

}  // namespace

Status DirectReader::Read(const File& file, uint64_t offset, std::span<std::byte> bytes,
                          uint64_t ahead) {
  const auto has = [&] {
    return file_ == &file && start_ <= offset && offset + bytes.size() <= end_;
  };
  if (!has() && !refused_) Fill(file, offset, ahead);
  refused_ = !has();
  if (refused_) return file.Read(offset, bytes);  // If the fault is the file's, this names it.
  std::copy_n(buffer_ + (offset - start_), bytes.size(), bytes.data());
  return {};
}

void DirectReader::Fill(const File& file, uint64_t offset, uint64_t ahead) {
  thread_local const Owned<std::byte*> window = NewWindow();
  buffer_ = window.get();
  file_ = &file;
  start_ = offset - (offset % kSectorSize);
  const Fd direct = file.OpenDirect();
  const ssize_t count =
      TEMP_FAILURE_RETRY(pread(direct.get(), buffer_, RoundUp(offset + ahead, kSectorSize) - start_,
                               static_cast<off_t>(start_)));
  end_ = start_ + std::max<ssize_t>(count, 0);
}

}  // namespace resident::server

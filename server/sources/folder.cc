#include "server/sources/folder.h"

#include <algorithm>
#include <atomic>
#include <future>

namespace resident::server {

bool IsWithinFolder(std::string_view name) {
  return !name.empty() && !name.contains('\0') && !name.starts_with('/') &&
         !Cat("/", name, "/").contains("/../");
}

Status Folder::OpenEach(std::span<const std::string> names, std::string_view context,
                        const std::function<Status(const FilePtr&)>& visit) const {
  constexpr size_t kThreads = 8;
  // A remote file buffers its first bytes. Opening a batch at a time, and releasing the buffers of
  // every batch but the first, bounds that memory.
  constexpr size_t kBatchSize = 64;
  for (size_t start = 0; start < names.size(); start += kBatchSize) {
    std::vector<Result<FilePtr>> files(std::min(kBatchSize, names.size() - start));
    std::atomic<size_t> next = 0;
    const auto open_files = [&] {
      for (size_t index = next++; index < files.size(); index = next++) {
        files[index] = Open(names[start + index]);
        if (!files[index]) next = files.size();
      }
    };
    std::vector<std::future<void>> threads;
    while (is_remote() && threads.size() + 1 < std::min(kThreads, files.size())) {
      threads.push_back(std::async(std::launch::async, open_files));
    }
    open_files();
    for (std::future<void>& thread : threads) thread.get();

    for (const Result<FilePtr>& file : files) {
      if (!file) return Reword(file.error(), context, file.error().message);
      RETURN_IF_ERROR(visit(*file));
      if (start > 0) (*file)->ReleaseBuffers();
    }
  }
  return {};
}

}  // namespace resident::server

#include "server/sources/folder.h"

#include <algorithm>
#include <atomic>
#include <future>

namespace resident::server {

Result<std::vector<FilePtr>> Folder::OpenAll(std::span<const std::string> names) const {
  constexpr size_t kAtOnce = 8;
  std::vector<Result<FilePtr>> files(names.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t mine = next++; mine < names.size(); mine = next++) {
      files[mine] = Open(names[mine]);
      if (!files[mine]) next = names.size();
    }
  };
  std::vector<std::future<void>> others;
  while (is_remote() && others.size() + 1 < std::min(kAtOnce, names.size())) {
    others.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& other : others) other.get();

  std::vector<FilePtr> opened;
  for (Result<FilePtr>& file : files) {
    ASSIGN_OR_RETURN(opened.emplace_back(), std::move(file));
  }
  return opened;
}

}  // namespace resident::server

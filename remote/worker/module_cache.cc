#include "remote/worker/module_cache.h"

#include <fstream>
#include <map>

#include "common/text.h"

namespace resident::remote {

// Comparing the hash also rejects a file that another worker is still writing.
std::string ModuleCache::Find(const Hash& hash) const {
  const std::string name = Hex(BytesOf({hash}));
  std::ifstream file(directory_ / name, std::ios::ate);
  std::string image(std::max<std::streamoff>(file.tellg(), 0), '\0');
  file.seekg(0).read(image.data(), std::ssize(image));
  if (Fingerprint(image) != name) image.clear();
  return image;
}

void ModuleCache::Add(std::string_view image) const {
  std::error_code ignored;
  std::filesystem::create_directory(directory_, ignored);
  std::ofstream(directory_ / Fingerprint(image)) << image;
  Trim();
}

void ModuleCache::Trim() const {
  constexpr uint64_t kMaxSize = 1 << 30;
  std::error_code failed;
  std::multimap<std::filesystem::file_time_type, std::filesystem::path, std::greater<>> by_age;
  for (const auto& file : std::filesystem::directory_iterator(directory_, failed)) {
    by_age.emplace(file.last_write_time(failed), file.path());
  }
  for (uint64_t total = 0; const auto& [time, path] : by_age) {
    const uint64_t size = std::filesystem::file_size(path, failed);
    total += failed ? 0 : size;
    if (total > kMaxSize) std::filesystem::remove(path, failed);
  }
}

}  // namespace resident::remote

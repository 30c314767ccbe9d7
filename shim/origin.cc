#include "shim/origin.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <vector>

#include "common/fd.h"
#include "common/owned.h"

namespace resident::shim {
namespace {

// The file systems whose timestamps reveal every write. This excludes tmpfs, where a write through
// a mapping changes no timestamp, file systems with remote writers, and images, whose timestamps
// are synthetic.
constexpr uint32_t kXfsMagic = 0x58465342;
constexpr auto kFileSystems =
    std::to_array<uint32_t>({EXT4_SUPER_MAGIC, kXfsMagic, OVERLAYFS_SUPER_MAGIC});

constexpr size_t kMaxOpenFiles = 64;

// A line of /proc/self/maps.
struct Mapping {
  uint64_t start = 0;
  uint64_t end = 0;
  std::array<char, 5> access{};
  uint64_t offset = 0;
  unsigned major = 0;
  unsigned minor = 0;
  uint64_t inode = 0;
  std::string path;
};

std::optional<Mapping> MappingAt(uint64_t address) {
  const Owned<FILE*> maps(std::fopen("/proc/self/maps", "re"), [](FILE* file) {
    if (file) std::fclose(file);
  });
  char* line = nullptr;
  const Owned<char**> buffer(&line, [](char** owned) { std::free(*owned); });
  for (size_t capacity = 0; maps.get() && getline(&line, &capacity, maps.get()) > 0;) {
    Mapping found;
    char* rest = nullptr;
    found.start = std::strtoull(line, &rest, 16);
    found.end = std::strtoull(rest + 1, &rest, 16);
    if (found.end <= address) continue;
    int path = 0;
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote them.
    std::sscanf(rest, " %4s %" SCNx64 " %x:%x %" SCNu64 " %n", found.access.data(), &found.offset,
                &found.major, &found.minor, &found.inode, &path);
    found.path = rest + path;
    if (found.start > address || !found.path.starts_with('/')) break;
    found.path.pop_back();  // Removes the newline.
    return found;
  }
  return std::nullopt;
}

// The argument of Linux 6.7's PAGEMAP_SCAN ioctl, which skips ranges that have no page table.
struct PageScan {
  static constexpr uint64_t kFile = 1 << 2;
  static constexpr uint64_t kPresent = 1 << 3;
  static constexpr uint64_t kSwapped = 1 << 4;

  uint64_t size = sizeof(PageScan);
  uint64_t flags = 0;
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t stopped_at = 0;
  void* found = nullptr;
  uint64_t max_found = 1;
  uint64_t max_pages = 1;
  uint64_t inverted = kFile;
  uint64_t all_of = kFile;
  uint64_t any_of = kPresent | kSwapped;
  uint64_t reported = kPresent;
};

// Returns whether a private mapping may have a copy-on-write page in this range, left from a time
// when the mapping was writable.
bool MayHaveModifiedPage(uint64_t start, uint64_t end) {
  const uint64_t page = getpagesize();
  const Fd pagemap(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  std::array<uint64_t, 3> region{};
  PageScan scan{.start = start / page * page, .end = end, .found = region.data()};
  if (const int count = ioctl(pagemap.get(), _IOWR('f', 16, PageScan), &scan); count >= 0) {
    return count > 0;
  }

  const auto is_modified = [](uint64_t entry) {  // Present or swapped, and not file-backed.
    return entry >> 62 != 0 && (entry >> 61 & 1) == 0;
  };
  std::vector<uint64_t> entries;
  for (uint64_t next = start / page; next * page < end; next += entries.size()) {
    entries.resize(std::min<uint64_t>(8192, (end + page - 1) / page - next));
    const auto size = static_cast<ssize_t>(entries.size() * sizeof(uint64_t));
    if (pread(pagemap.get(), entries.data(), size, next * sizeof(uint64_t)) != size ||
        std::ranges::any_of(entries, is_modified)) {
      return true;
    }
  }
  return false;
}

struct Origin {
  std::string path;
  timespec changed;
  std::string file;
  std::string range;
};

std::optional<Origin> Trace(std::span<const std::byte> bytes) {
  const auto start = reinterpret_cast<uint64_t>(bytes.data());
  const uint64_t end = start + bytes.size();
  const std::optional<Mapping> mapping = MappingAt(start);
  if (!mapping || mapping->end < end || mapping->access[1] != '-') return std::nullopt;

  struct stat file{};
  struct statfs system{};
  if (stat(mapping->path.c_str(), &file) != 0 || statfs(mapping->path.c_str(), &system) != 0 ||
      !S_ISREG(file.st_mode) || file.st_ino != mapping->inode ||
      file.st_dev != makedev(mapping->major, mapping->minor) ||
      !std::ranges::contains(kFileSystems, static_cast<uint32_t>(system.f_type)) ||
      (mapping->access[3] == 'p' && MayHaveModifiedPage(start, end))) {
    return std::nullopt;
  }
  return Origin{mapping->path, file.st_ctim,
                Cat(std::bit_cast<uint64_t>(system.f_fsid), " ", file.st_dev, " ", file.st_ino, " ",
                    file.st_size, " ", file.st_ctim.tv_sec, " ", file.st_ctim.tv_nsec),
                Cat(" ", mapping->offset + (start - mapping->start), " ", bytes.size())};
}

// Timestamps have a resolution of one kernel tick, or of one second if they have no fraction.
bool IsOlderThanTimestampResolution(const timespec& time) {
  using std::chrono::milliseconds;
  const auto then = std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  const milliseconds step(time.tv_nsec ? 50 : 2000);
  return then + step < std::chrono::system_clock::now().time_since_epoch();
}

}  // namespace

std::optional<std::string> OriginOf(std::span<const std::byte> bytes) {
  return Trace(bytes).transform([](const Origin& origin) { return origin.file + origin.range; });
}

std::optional<std::string> StableOriginOf(std::span<const std::byte> bytes) {
  static auto& flushed = *new std::map<std::string, bool>;
  const std::optional<Origin> origin = Trace(bytes);
  if (!origin || !IsOlderThanTimestampResolution(origin->changed)) return std::nullopt;
  if (!flushed.contains(origin->file)) {
    if (flushed.size() == kMaxOpenFiles) return std::nullopt;
    // The file is never closed, because that would drop the program's own locks on it.
    const int file = open(origin->path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    flushed[origin->file] = fdatasync(file) == 0 || errno == EROFS;
  }
  if (!flushed[origin->file]) return std::nullopt;
  return origin->file + origin->range;
}

}  // namespace resident::shim

#include "server/sources/local.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <memory>
#include <new>
#include <span>

#include "common/digest.h"
#include "common/fd.h"
#include "common/owned.h"
#include "common/quantity.h"
#include "server/sources/file.h"

namespace resident::server {
namespace {

// A Stream that bypasses the page cache, which saves CPU time and evicts nothing when the file is
// not cached. Direct reads must be aligned and should be large, so they fill a thread-local window
// that serves small reads. It falls back to File::Read if the file system refuses direct reads.
class DirectReader {
 public:
  // `direct` is the file opened with O_DIRECT, and is empty if that failed.
  DirectReader(const File& file, Fd direct, uint64_t end)
      : file_(file), direct_(std::move(direct)), read_end_(end) {}

  Status operator()(uint64_t offset, std::span<std::byte> bytes);

 private:
  void Fill(uint64_t offset);

  const File& file_;
  Fd direct_;
  uint64_t read_end_;
  std::byte* window_ = nullptr;
  uint64_t window_start_ = 0;
  uint64_t window_end_ = 0;
  bool use_page_cache_ = false;
};

constexpr uint64_t kSectorSize = 4096;  // The largest in use.
constexpr uint64_t kWindowSize = 2 * kBlockSize;

// The window starts with a huge page if possible, so that the disk gets one request instead of
// several. It is mapped afresh, because heap memory keeps the small pages of its earlier uses.
Owned<std::byte*> NewWindow() {
  constexpr size_t kMappedSize = kWindowSize + kBlockSize;  // Leaves space for alignment.
  void* const mapping =
      mmap(nullptr, kMappedSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  void* window = mapping;
  size_t space = kMappedSize;
  madvise(std::align(kBlockSize, kWindowSize, window, space), kBlockSize, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(window), [mapping](std::byte*) { munmap(mapping, kMappedSize); }};
}

Status DirectReader::operator()(uint64_t offset, std::span<std::byte> bytes) {
  const auto in_window = [&] {
    return window_start_ <= offset && offset + bytes.size() <= window_end_;
  };
  if (!in_window() && !use_page_cache_) Fill(offset);
  use_page_cache_ = !in_window();
  if (use_page_cache_) return file_.Read(offset, bytes);  // Also reports I/O errors.
  std::copy_n(window_ + (offset - window_start_), bytes.size(), bytes.data());
  return {};
}

void DirectReader::Fill(uint64_t offset) {
  thread_local const Owned<std::byte*> window = NewWindow();
  window_ = window.get();
  window_start_ = offset - (offset % kSectorSize);
  const uint64_t size = std::min(RoundUp(read_end_, kSectorSize) - window_start_, kWindowSize);
  const ssize_t count =
      TEMP_FAILURE_RETRY(pread(direct_.get(), window_, size, static_cast<off_t>(window_start_)));
  window_end_ = window_start_ + std::max<ssize_t>(count, 0);
}

FileIdentity IdentityOf(const struct stat& status) {
  return {Cat(status.st_dev, ":", status.st_ino),
          Cat(status.st_size, " ", status.st_mtim.tv_sec, ":", status.st_mtim.tv_nsec, " ",
              status.st_ctim.tv_sec, ":", status.st_ctim.tv_nsec)};
}

Result<struct stat> StatFile(const Fd& file, const std::string& path) {
  struct stat status{};
  if (fstat(file.get(), &status) == 0) return status;
  return Fail(kSourceUnreadable, "cannot stat ", Quote(path), ": ", ErrnoText(), ".");
}

class LocalFile final : public File {
 public:
  LocalFile(const std::string& path, Fd fd, const struct stat& status)
      : File(path, status.st_size),
        fd_(std::move(fd)),
        identity_(IdentityOf(status)),
        ctime_(status.st_ctim) {}

  Status Read(uint64_t offset, std::span<std::byte> bytes) const override {
    while (!bytes.empty()) {
      const ssize_t count = TEMP_FAILURE_RETRY(
          pread(fd_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)));
      if (count < 0)
        return Fail(kSourceUnreadable, "cannot read ", Quote(path()), ": ", ErrnoText());
      if (count == 0) return ChangedMeanwhile(path());
      bytes = bytes.subspan(count);
      offset += count;
    }
    return {};
  }

  Stream OpenStream(uint64_t end, Reading reading) const override {
    if (reading == Reading::kCached) return File::OpenStream(end, reading);
    Fd direct(open(Cat("/proc/self/fd/", fd_.get()).c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT));
    return DirectReader(*this, std::move(direct), end);
  }

  // mincore is no use, because it reports wrongly for a file that this process may not write. On
  // tmpfs, overlayfs and NFS the answer is unknown, and so is true.
  bool IsCached(uint64_t offset) const override {
    char byte = 0;
    const iovec into{&byte, 1};
    return preadv2(fd_.get(), &into, 1, static_cast<off_t>(offset), RWF_NOWAIT) >= 0 ||
           errno != EAGAIN;
  }

  std::optional<FileIdentity> identity() const override { return identity_; }

  bool IsSettled() const override {
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    return std::pair(ctime_.tv_sec, ctime_.tv_nsec) <
           std::pair(now.tv_sec - kTimestampStepSeconds, now.tv_nsec);
  }

  Status CheckUnchanged() const override {
    ASSIGN_OR_RETURN(const struct stat status, StatFile(fd_, path()));
    if (IdentityOf(status) == identity_) return {};
    return ChangedMeanwhile(path());
  }

 private:
  const Fd fd_;
  const FileIdentity identity_;
  const timespec ctime_;
};

class LocalFolder final : public Folder {
 public:
  LocalFolder(std::string path, Roots roots) : Folder(std::move(path)), roots_(std::move(roots)) {}

  Result<FilePtr> Open(const std::string& name) const override {
    return OpenLocalFile(std::filesystem::path(path()) / name, roots_);
  }

  Result<std::vector<std::string>> List(std::span<const std::string_view>) const override {
    ASSIGN_OR_RETURN(const Fd directory, roots_.Open(path(), O_RDONLY | O_DIRECTORY));
    const Owned<DIR*> listing(fdopendir(fcntl(directory.get(), F_DUPFD_CLOEXEC, 0)),
                              [](DIR* opened) {
                                if (opened) closedir(opened);
                              });
    std::vector<std::string> names;
    for (uint64_t bytes = 0; listing.get();) {
      errno = 0;
      const dirent* entry = readdir(listing.get());
      if (!entry && errno == 0) return names;
      if (!entry) break;
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") bytes += names.emplace_back(name).size();
      if (names.size() <= kMaxEntries && bytes <= kMaxHeaderSize) continue;
      return Fail(kSourceUnsupported, Quote(path()), " has more than ", kMaxEntries, " files or ",
                  kMaxHeaderSize, " bytes of names. Name the file that you mean.");
    }
    return Fail(kSourceUnreadable, "cannot list ", Quote(path()), ": ", ErrnoText());
  }

 private:
  const Roots roots_;
};

}  // namespace

Result<FilePtr> OpenLocalFile(const std::string& path, const Roots& roots) {
  // Without O_NONBLOCK, opening a FIFO would block until it had a writer.
  ASSIGN_OR_RETURN(Fd fd, roots.Open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY));
  ASSIGN_OR_RETURN(const struct stat status, StatFile(fd, path));
  if (!S_ISREG(status.st_mode)) {
    return Fail(kSourceUnsupported, Quote(path),
                " is not a regular file. Save the data in a file, and give its path.");
  }
  return std::make_shared<LocalFile>(path, std::move(fd), status);
}

Result<Place> LocatePath(const std::string& path, const Roots& roots) {
  if (!path.starts_with('/') || path.contains('\0')) {
    return Fail(kInvalidArgument, "a source needs an absolute path, not ", Quote(path), ".");
  }
  const std::string normal = std::filesystem::path(path).lexically_normal();
  for (const char* own : {"/dev/fd/", "/dev/stdin", "/proc/self/", "/proc/thread-self/"}) {
    if (!normal.starts_with(own)) continue;
    return Fail(kSourceUnsupported, Quote(path),
                " would be the server's own file, not the caller's. Give the file's real path.");
  }
  const auto is_directory = [&](const std::string& candidate) {
    return roots.Open(candidate, O_PATH | O_DIRECTORY).has_value();
  };
  if (!is_directory(path)) {  // If it is not a file either, opening it reports the error.
    const size_t name = path.rfind('/', path.find_last_not_of('/')) + 1;
    return Place{std::make_unique<LocalFolder>(path.substr(0, name), roots), path.substr(name)};
  }
  const std::string snapshot = Cat(path, "/snapshots/", CachedCommit(path, "main", roots));
  const bool in_cache = is_directory(path + "/refs") && is_directory(snapshot);
  return Place{std::make_unique<LocalFolder>(in_cache ? snapshot : path, roots)};
}

std::string CachedCommit(const std::string& repository, const std::string& revision,
                         const Roots& roots) {
  const auto read = [](const FilePtr& file) { return file->ReadString(0, 100); };
  const std::string text =
      OpenLocalFile(Cat(repository, "/refs/", revision), roots).and_then(read).value_or(revision);
  return std::string(Trimmed(text));
}

}  // namespace resident::server

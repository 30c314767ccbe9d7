#include "server/sources/local.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <filesystem>

#include "common/fd.h"
#include "common/owned.h"
#include "common/quantity.h"
#include "server/sources/direct_reader.h"

namespace resident::server {
namespace {

FileIdentity IdentityOf(const struct stat& status) {
  return {Cat(status.st_dev, ":", status.st_ino),
          Cat(status.st_size, " ", status.st_mtim.tv_sec, ":", status.st_mtim.tv_nsec, " ",
              status.st_ctim.tv_sec, ":", status.st_ctim.tv_nsec)};
}

Result<struct stat> Examine(const Fd& file, const std::string& path) {
  struct stat status{};
  if (fstat(file.get(), &status) == 0) return status;
  return Fail(kSourceUnreadable, "cannot examine ", Quote(path), ": ", ErrnoText(), ".");
}

class LocalFile final : public File {
 public:
  LocalFile(const std::string& path, Fd fd, const struct stat& status)
      : File(path, status.st_size),
        fd_(std::move(fd)),
        identity_(IdentityOf(status)),
        changed_(status.st_ctim) {}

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

  // Not by mincore, which lies about a file that this process may not write. tmpfs, overlayfs and
  // NFS do not tell.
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
    return std::pair(changed_.tv_sec, changed_.tv_nsec) <
           std::pair(now.tv_sec - kTimestampStepSeconds, now.tv_nsec);
  }

  Status CheckUnchanged() const override {
    ASSIGN_OR_RETURN(const struct stat status, Examine(fd_, path()));
    if (IdentityOf(status) == identity_) return {};
    return ChangedMeanwhile(path());
  }

 private:
  const Fd fd_;
  const FileIdentity identity_;
  const timespec changed_;
};

class LocalFolder final : public Folder {
 public:
  LocalFolder(std::string path, Roots roots) : Folder(std::move(path)), roots_(std::move(roots)) {}

  Result<FilePtr> Open(const std::string& name) const override {
    return OpenLocalFile(std::filesystem::path(path()) / name, roots_);
  }

  Result<std::vector<std::string>> List(std::span<const std::string_view>) const override {
    ASSIGN_OR_RETURN(const Fd directory, roots_.Open(path(), O_RDONLY | O_DIRECTORY));
    dirent** entries = nullptr;
    const int count = scandirat(directory.get(), ".", &entries, nullptr, nullptr);
    if (count < 0) return Fail(kSourceUnreadable, "cannot list ", Quote(path()), ": ", ErrnoText());
    const Owned<dirent**> owner(entries, std::free);
    std::vector<std::string> names;
    for (dirent* entry : std::span(entries, count)) {
      const Owned<dirent*> owned(entry, std::free);
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") names.emplace_back(name);
    }
    return names;
  }

 private:
  const Roots roots_;
};

}  // namespace

Result<FilePtr> OpenLocalFile(const std::string& path, const Roots& roots) {
  // O_NONBLOCK, or a FIFO would block until someone wrote to it.
  ASSIGN_OR_RETURN(Fd fd, roots.Open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY));
  ASSIGN_OR_RETURN(const struct stat status, Examine(fd, path));
  if (!S_ISREG(status.st_mode)) {
    return Fail(kSourceUnsupported, Quote(path),
                " is not a regular file. Save the data in one, and name that.");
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
  if (!is_directory(path)) {  // If it is no file either, opening it will say why.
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

#include "server/sources/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>

namespace resident::server {
namespace {

// The coarsest timestamps in use.
constexpr std::chrono::seconds kTimestampStep{2};

int64_t Nanoseconds(const timespec& time) {
  // Unsigned, so that a timestamp centuries away wraps instead of overflowing.
  return static_cast<int64_t>((static_cast<uint64_t>(time.tv_sec) * 1'000'000'000) + time.tv_nsec);
}

FileIdentity IdentityOf(const struct stat& status) {
  return {.device = status.st_dev,
          .inode = status.st_ino,
          .size = static_cast<uint64_t>(status.st_size),
          .mtime_ns = Nanoseconds(status.st_mtim),
          .ctime_ns = Nanoseconds(status.st_ctim)};
}

Failure OpenFailure(const std::string& path) {
  if (errno == ENOENT || errno == ENOTDIR) {
    return Fail(kSourceNotFound, Quote(path),
                " does not exist. Check the path, and that the server can see it too.");
  }
  if (errno == EACCES || errno == EPERM) {
    return Fail(kSourceDenied, "the server (uid ", geteuid(), ") may not read ", Quote(path),
                ". Change the permissions of the file or of its directories.");
  }
  return Fail(kSourceUnreadable, "cannot open ", Quote(path), ": ", ErrnoText(), ".");
}

}  // namespace

Result<File> File::Open(const std::string& path) {
  File file;
  file.path_ = path;
  // O_NONBLOCK, or a FIFO would block until someone wrote to it.
  file.fd_ = Fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  struct stat status{};
  if (!file.fd_ || fstat(file.fd_.get(), &status) != 0) return OpenFailure(path);
  if (!S_ISREG(status.st_mode)) {
    return Fail(kSourceUnsupported, Quote(path),
                " is not a regular file. Save the data in one, and name that.");
  }
  file.identity_ = IdentityOf(status);
  return file;
}

bool File::IsSettled() const {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::nanoseconds(identity_.ctime_ns) < now - kTimestampStep;
}

Status File::Read(uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(fd_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    if (count < 0) return Fail(kSourceUnreadable, "cannot read ", Quote(path_), ": ", ErrnoText());
    if (count == 0) return Changed();
    bytes = bytes.subspan(count);
    offset += count;
  }
  return {};
}

Result<std::string> File::ReadString(uint64_t offset, uint64_t size) const {
  std::string bytes(std::min(size, this->size() - std::min(offset, this->size())), 0);
  RETURN_IF_ERROR(Read(offset, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

// Not by mincore, which lies about a file that this process may not write.
bool File::IsCached(uint64_t offset) const {
  char byte = 0;
  const iovec into{&byte, 1};
  return preadv2(fd_.get(), &into, 1, static_cast<off_t>(offset), RWF_NOWAIT) >= 0 ||
         errno != EAGAIN;
}

Fd File::OpenDirect() const {
  return Fd(open(Cat("/proc/self/fd/", fd_.get()).c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT));
}

Status File::CheckUnchanged() const {
  struct stat status{};
  if (fstat(fd_.get(), &status) != 0 || IdentityOf(status) != identity_) return Changed();
  return {};
}

Failure File::Changed() const {
  return Fail(kSourceChanged, Quote(path_),
              " changed while it was being read. Try again when it is completely written.");
}

}  // namespace resident::server

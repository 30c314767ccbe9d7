#include "server/rpc/socket_files.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <thread>

#include "absl/strings/numbers.h"
#include "common/digest.h"
#include "common/unix_socket.h"
#include "server/base/clock.h"

namespace resident::server {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kUnchanged = -1;

template <typename Entry>
Result<uint32_t> IdOf(const std::string& name, const char* kind, Entry* (*look_up)(const char*),
                      uint32_t Entry::* id) {
  if (name.empty()) return kUnchanged;
  if (uint32_t number = 0; absl::SimpleAtoi(name, &number)) return number;
  if (const Entry* entry = look_up(name.c_str())) return entry->*id;
  return Fail(kInvalidArgument, "this machine has no ", kind, " ", Quote(name),
              ". Give its numeric id.");
}

Status SetPermissions(const std::string& path, const Permissions& permissions) {
  ASSIGN_OR_RETURN(const uid_t owner, IdOf(permissions.owner, "user", getpwnam, &passwd::pw_uid));
  ASSIGN_OR_RETURN(const gid_t gid, IdOf(permissions.group, "group", getgrnam, &group::gr_gid));
  if (lchown(path.c_str(), kUnchanged, gid) == 0 && chmod(path.c_str(), permissions.mode) == 0 &&
      lchown(path.c_str(), owner, kUnchanged) == 0) {
    return {};
  }
  return Fail(kSystemFailed, ErrnoText(),
              ". Another owner needs root, and a group needs the server's user among its members.");
}

Status RemoveStaleSocket(const std::string& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return {};
  if (!S_ISSOCK(status.st_mode)) {
    return Fail(kInvalidArgument, Quote(path), " exists and is not a socket. Use another socket.");
  }
  if (unlink(path.c_str()) != 0) {
    return Fail(kSystemFailed, "cannot remove the stale socket ", Quote(path), ": ", ErrnoText());
  }
  return {};
}

// Returns the device and inode numbers of the file at `path`, or an empty string if it is missing.
std::string InodeOf(const std::string& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 ? Cat(status.st_dev, ":", status.st_ino) : "";
}

}  // namespace

Result<SocketLock> SocketLock::Take(const SocketPath& socket) {
  SocketLock lock;
  lock.socket_ = socket;
  const std::string lock_path = socket.lock();
  lock.file_ = Fd(open(lock_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!lock.file_) {
    return Fail(kSystemFailed, "cannot create ", Quote(lock_path), ": ", ErrnoText(),
                ". The socket needs a directory that exists and can be written.");
  }
  // The suffix is as long as ".handles". It depends only on the lock file, so the next server finds
  // the temporary socket of a server that was killed.
  const std::string temporary = Cat(socket.grpc, ".", Fingerprint(InodeOf(lock_path)).substr(0, 7));
  const std::array paths = {socket.grpc, socket.handles(), temporary};

  // The kernel closes a killed server's sockets only some time after its death.
  for (const Time begun = Now();; std::this_thread::sleep_for(5ms)) {
    const bool locked = flock(lock.file_.get(), LOCK_EX | LOCK_NB) == 0;
    const bool unused = std::ranges::all_of(paths, NobodyListens);
    if (locked && unused) break;
    if (Now() > begun + (unused ? 15s : 2s)) {
      return Fail(kSystemFailed, "another server is using ", Quote(socket.grpc),
                  ". Stop it with `resident --socket PATH stop`, or use another socket.");
    }
  }
  for (const std::string& stale : paths) RETURN_IF_ERROR(RemoveStaleSocket(stale));
  lock.temporary_path_ = {temporary, [](const std::string& path) { unlink(path.c_str()); }};
  return lock;
}

Result<SocketFile> SocketLock::Publish(const std::string& path,
                                       const Permissions& permissions) const {
  const Status set = SetPermissions(temporary_path(), permissions);
  if (!set)
    return Reword(set.error(), "cannot set the permissions of ", Quote(path), ": ",
                  set.error().message);
  if (!InodeOf(path).empty()) {
    return Fail(kSystemFailed, "another process created ", Quote(path),
                " while this server was starting. Stop it, or use another socket.");
  }
  const std::string identity = InodeOf(temporary_path());
  if (std::rename(temporary_path().c_str(), path.c_str()) != 0) {
    return SystemFailure(Cat("creating ", Quote(path)));
  }
  return SocketFile(path, [identity](const std::string& published) {
    if (InodeOf(published) == identity) unlink(published.c_str());
  });
}

Status PrepareSocketDirectory(const std::string& socket) {
  std::filesystem::path directory;
  for (const auto& step : std::filesystem::path(socket).parent_path()) {
    directory /= step;
    if (mkdir(directory.c_str(), 0) == 0) chmod(directory.c_str(), 0755);  // Bypasses the umask.
  }
  struct stat status{};
  if (stat(directory.c_str(), &status) != 0) {
    return Fail(kSystemFailed, "cannot create ", Quote(directory.native()),
                ". Create it for the server's user, or put the socket elsewhere.");
  }
  if ((status.st_uid == geteuid() || status.st_uid == 0) && !(status.st_mode & 022)) return {};
  return Fail(
      kNotPermitted, "others can write to ", Quote(directory.native()),
      ", and so could replace the socket. Use a directory that only the server can write to.");
}

}  // namespace resident::server

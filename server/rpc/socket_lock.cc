#include "server/rpc/socket_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "common/unix_socket.h"

namespace resident::server {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;

Status RemoveStaleSocket(const std::string& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return {};
  if (!S_ISSOCK(status.st_mode)) {
    return Fail(kInvalidArgument, Quote(path), " exists and is no socket. Use another socket.");
  }
  if (unlink(path.c_str()) != 0) {
    return Fail(kSystemFailed, "cannot remove the stale socket ", Quote(path), ": ", ErrnoText());
  }
  return {};
}

}  // namespace

Result<SocketLock> SocketLock::Take(const SocketPath& socket) {
  const std::string path = socket.lock();
  Fd file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!file) {
    return Fail(kSystemFailed, "cannot create ", Quote(path), ": ", ErrnoText(),
                ". The socket needs a directory that exists and can be written.");
  }
  // The kernel closes a killed server's sockets only some time after its death.
  for (const Deadline begun = DeadlineIn({});; std::this_thread::sleep_for(5ms)) {
    const bool locked = flock(file.get(), LOCK_EX | LOCK_NB) == 0;
    const bool silent = NobodyListens(socket.grpc);
    if (locked && silent) break;
    if (DeadlineIn({}) > begun + (silent ? 15s : 2s)) {
      return Fail(kSystemFailed, "another server is using ", Quote(socket.grpc),
                  ". Stop it with `resident --socket PATH stop`, or use another socket.");
    }
  }
  for (const std::string& stale : {socket.grpc, socket.handles(), socket.pending()}) {
    RETURN_IF_ERROR(RemoveStaleSocket(stale));
  }
  return SocketLock(socket, std::move(file));
}

SocketLock::~SocketLock() {
  if (!file_) return;
  unlink(socket_.grpc.c_str());
  unlink(socket_.pending().c_str());
}

}  // namespace resident::server

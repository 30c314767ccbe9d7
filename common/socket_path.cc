#include "common/socket_path.h"

#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>

namespace resident {
namespace {

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

bool IsPrivateDirectory(const std::string& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & 077) == 0;
}

Result<std::string> DefaultDirectory() {
  // Under Slurm and su the variable often names a directory that is missing or someone else's.
  const std::string runtime(Variable("XDG_RUNTIME_DIR"));
  std::string directory = runtime.starts_with('/') && IsPrivateDirectory(runtime)
                              ? Cat(runtime, "/resident")
                              : Cat("/tmp/resident-", geteuid());
  if (const std::string_view job = Variable("SLURM_JOB_ID"); !job.empty()) {
    directory += Cat("-job", job);
  }
  if (mkdir(directory.c_str(), 0700) != 0 && errno != EEXIST) {
    return Fail(kServerUnavailable, "cannot create ", Quote(directory), ": ", ErrnoText(),
                ". Set RESIDENT_SOCKET, and start residentd there.");
  }
  if (!IsPrivateDirectory(directory)) {
    return Fail(kServerUnavailable, Quote(directory),
                " is not a directory that only you can use. Remove it, or set RESIDENT_SOCKET.");
  }
  return directory;
}

}  // namespace

Result<SocketPath> SocketPath::Resolve(std::string_view given) {
  if (given.empty()) given = Variable("RESIDENT_SOCKET");
  SocketPath path{.is_default = given.empty()};
  if (path.is_default) {
    ASSIGN_OR_RETURN(const std::string directory, DefaultDirectory());
    path.grpc = directory + "/resident.sock";
  } else {
    ASSIGN_OR_RETURN(path.grpc, AbsolutePath(given));
  }
  const size_t max_size = sizeof(sockaddr_un::sun_path) - 1 - SocketPath().handles().size();
  if (path.grpc.size() > max_size) {
    return Fail(kInvalidArgument, "the socket path ", Quote(path.grpc), " has ", path.grpc.size(),
                " bytes, and the limit is ", max_size, ". Choose a shorter one.");
  }
  return path;
}

Result<std::string> AbsolutePath(std::string_view path) {
  if (path.starts_with('/')) return std::string(path);
  while (path.starts_with("./")) path.remove_prefix(2);
  std::array<char, PATH_MAX> directory{};
  if (!getcwd(directory.data(), directory.size())) return SystemFailure("getcwd");
  return Cat(directory.data(), directory[1] ? "/" : "", path);
}

}  // namespace resident

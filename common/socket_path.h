// The paths of the server's sockets and lock file.
#pragma once

#include <string>
#include <string_view>

#include "common/error.h"

namespace resident {

struct SocketPath {
  // Uses `given` unless it is empty, then $RESIDENT_SOCKET, then the default path. For the default
  // path, creates a directory that is local to the node and private to the user and the Slurm job.
  static Result<SocketPath> Resolve(std::string_view given);

  std::string handles() const { return grpc + ".handles"; }

  // The file that a server keeps locked while it runs. It is not removed at exit.
  std::string lock() const { return grpc + ".lock"; }

  std::string grpc;  // The absolute path of the gRPC socket.
  bool is_default = false;
};

// Makes `path` absolute, relative to the working directory. Does not resolve symbolic links.
Result<std::string> AbsolutePath(std::string_view path);

}  // namespace resident

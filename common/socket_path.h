// Where clients and the server meet.
#pragma once

#include <string>
#include <string_view>

#include "common/error.h"

namespace resident {

struct SocketPath {
  // `given` unless it is empty, else $RESIDENT_SOCKET, else the default. The default lies in a
  // directory that is local to the node and private to the user and the Slurm job, which this
  // creates.
  static Result<SocketPath> Resolve(std::string_view given);

  std::string handles() const { return grpc + ".handles"; }

  // The handle socket before it is ready.
  std::string pending() const { return grpc + ".pending"; }

  // The file that a server keeps locked while it runs, and leaves behind.
  std::string lock() const { return grpc + ".lock"; }

  std::string grpc;  // Absolute.
  bool is_default = false;
};

// `path` from the root, as seen from the working directory. Links are left as they are.
Result<std::string> AbsolutePath(std::string_view path);

}  // namespace resident

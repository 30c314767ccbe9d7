#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <string>

#include "common/fd.h"

namespace resident::server {

// Waits until a directory's entries are on the disk. False, with errno, if they may not be.
inline bool Sync(const std::string& directory) {
  const Fd file(open(directory.c_str(), O_RDONLY | O_CLOEXEC));
  return file && fsync(file.get()) == 0;
}

}  // namespace resident::server

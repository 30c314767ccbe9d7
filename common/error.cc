#include "common/error.h"

#include <array>
#include <cerrno>
#include <cstring>

namespace resident {

std::string ErrnoText() {
  std::array<char, 128> buffer{};
  return strerror_r(errno, buffer.data(), buffer.size());
}

Failure SystemFailure(std::string_view call) {
  const Reason& reason = errno == ENOMEM ? kOutOfMemory : kSystemFailed;
  return Fail(reason, call, " failed: ", ErrnoText());
}

}  // namespace resident

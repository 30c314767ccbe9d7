#include "common/id.h"

#include <sys/random.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "common/text.h"

namespace resident {

std::string RandomToken() {
  std::array<char, 16> bytes{};
  while (getrandom(bytes.data(), bytes.size(), 0) < 0) {
    if (errno != EINTR) throw std::system_error(errno, std::generic_category(), "getrandom");
  }
  return Hex({bytes.data(), bytes.size()});
}

}  // namespace resident

#include "server/rpc/peer/socket_address.h"

#include <array>
#include <cstring>

#include "absl/strings/strip.h"
#include "common/owned.h"
#include "server/config/cluster.h"

namespace resident::server {

std::string SocketAddress::ToText() const {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(get(), size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return JoinHostAndPort(host.data(), port.data());
}

Result<std::vector<SocketAddress>> ResolveAddress(const std::string& address, int flags) {
  const std::string_view bracketed = std::string_view(address).substr(0, address.rfind(':'));
  const std::string host(absl::StripSuffix(absl::StripPrefix(bracketed, "["), "]"));
  const addrinfo hints{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int failed = getaddrinfo(host.c_str(), PortOf(address).c_str(), &hints, &first)) {
    return Fail(kSourceUnavailable, "cannot look up its name: ", gai_strerror(failed));
  }
  const Owned<addrinfo*> found(first, freeaddrinfo);
  std::vector<SocketAddress> addresses;
  for (const addrinfo* entry = first; entry; entry = entry->ai_next) {
    SocketAddress& added = addresses.emplace_back(SocketAddress{.size = entry->ai_addrlen});
    std::memcpy(&added.storage, entry->ai_addr, entry->ai_addrlen);
  }
  return addresses;
}

}  // namespace resident::server

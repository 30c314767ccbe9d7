#include "server/readiness_notifier.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdlib>

#include "common/fd.h"
#include "server/telemetry/log.h"

namespace resident::server {
namespace {

// The protocol of sd_notify(3).
void NotifyServiceManager(std::string_view state) {
  const char* variable = std::getenv("NOTIFY_SOCKET");
  if (!variable) return;
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t size = std::string_view(variable).copy(address.sun_path, sizeof address.sun_path);
  if (address.sun_path[0] == '@') address.sun_path[0] = 0;
  const Fd manager(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(manager.get(), state.data(), state.size(), MSG_DONTWAIT,
         reinterpret_cast<const sockaddr*>(&address), offsetof(sockaddr_un, sun_path) + size);
}

}  // namespace

std::jthread StartReadinessNotifier(const Configuration& configuration) {
  return std::jthread([&configuration](const std::stop_token& stop) {
    if (!configuration.AwaitReady(stop)) return;
    Log(Level::kInfo, "ready", "ready");
    NotifyServiceManager("READY=1");
  });
}

}  // namespace resident::server

#include "server/daemon.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <vector>

namespace resident::server {
namespace {

void CloseInheritedDescriptors() {
  std::vector<int> inherited;
  std::error_code no_proc;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", no_proc)) {
    inherited.push_back(std::stoi(entry.path().filename()));
  }
  for (const int fd : inherited) {
    if (fd > STDERR_FILENO) close(fd);
  }
}

Status Redirect(int standard, const std::string& path, int flags) {
  const Fd file(open(path.c_str(), flags | O_CLOEXEC, 0600));
  if (!file || dup2(file.get(), standard) < 0) return SystemFailure(Cat("opening ", Quote(path)));
  return {};
}

}  // namespace

Result<Fd> ForkDaemon() {
  CloseInheritedDescriptors();
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return SystemFailure("pipe");
  const Fd waiting(ends[0]);
  Fd ready(ends[1]);

  const pid_t child = fork();
  if (child < 0) return SystemFailure("fork");
  if (child > 0) {
    ready = Fd();
    char byte = 0;
    _exit(TEMP_FAILURE_RETRY(read(waiting.get(), &byte, 1)) == 1 ? 0 : 1);
  }
  if (setsid() < 0 || chdir("/") != 0) return SystemFailure("detaching");
  RETURN_IF_ERROR(Redirect(STDIN_FILENO, "/dev/null", O_RDONLY));
  RETURN_IF_ERROR(Redirect(STDOUT_FILENO, "/dev/null", O_WRONLY));
  return ready;
}

Status FinishDetaching(Fd parent, const std::string& log) {
  RETURN_IF_ERROR(Redirect(STDERR_FILENO, log, O_WRONLY | O_CREAT | O_APPEND));
  std::ignore = write(parent.get(), "", 1);  // It does not matter if the parent has been killed.
  return {};
}

void NotifyServiceManager() {
  constexpr std::string_view kReady = "READY=1";
  const char* variable = std::getenv("NOTIFY_SOCKET");
  if (!variable) return;
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t size = std::string_view(variable).copy(address.sun_path, sizeof address.sun_path);
  if (address.sun_path[0] == '@') address.sun_path[0] = 0;
  const Fd manager(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(manager.get(), kReady.data(), kReady.size(), MSG_DONTWAIT,
         reinterpret_cast<const sockaddr*>(&address), offsetof(sockaddr_un, sun_path) + size);
}

}  // namespace resident::server

#include "client/self_start.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <vector>

#include "common/owned.h"

namespace resident::client {
namespace {

// The server outlives the process that starts it and serves other programs too. It inherits only
// what it needs to find the driver: no LD_PRELOAD, no CUDA_VISIBLE_DEVICES and no credentials.
constexpr std::array kInheritedVariables = {"LD_LIBRARY_PATH", "CUDA_MPS_PIPE_DIRECTORY"};

Result<ProcessFd> LockStarting(const SocketPath& socket) {
  const std::string path = socket.grpc + ".start";
  ASSIGN_OR_RETURN(ProcessFd file, ProcessFd::Open([&]() -> Result<Fd> {
                     Fd fd(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
                     if (!fd) return SystemFailure(Cat("creating ", Quote(path)));
                     return fd;
                   }));
  if (TEMP_FAILURE_RETRY(flock(file.get(), LOCK_EX)) != 0) return SystemFailure("flock");
  return file;
}

std::vector<char*> NullTerminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

Result<pid_t> Spawn(std::vector<std::string> arguments, int standard_error) {
  std::vector<std::string> environment;
  for (const char* name : kInheritedVariables) {
    if (const char* value = std::getenv(name)) environment.push_back(Cat(name, "=", value));
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const Owned<posix_spawn_file_actions_t*> owner(&actions, posix_spawn_file_actions_destroy);
  posix_spawn_file_actions_adddup2(&actions, standard_error, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);

  pid_t pid = 0;
  errno = posix_spawnp(&pid, arguments[0].c_str(), &actions, nullptr,
                       NullTerminated(arguments).data(), NullTerminated(environment).data());
  if (errno == 0) return pid;
  return Fail(kServerUnavailable, "no server is running, and ", Quote(arguments[0]),
              " cannot be started: ", ErrnoText(), ". Put Resident's bin directory on the PATH.");
}

// Starts the server, and returns what it printed before it became ready or died.
Result<std::string> RunDetached(const SocketPath& socket, const std::string& program) {
  std::array<int, 2> ends{};
  auto no_fork = LockProcess();
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return SystemFailure("pipe");
  const ProcessFd reading{Fd(ends[0])};
  ProcessFd writing{Fd(ends[1])};
  no_fork.unlock();

  const std::string path = access(program.c_str(), X_OK) == 0 ? program : "residentd";
  ASSIGN_OR_RETURN(const pid_t starter, Spawn({path, "--detach", "--self-started",
                                               "--exit-timeout=5m", "--socket=" + socket.grpc},
                                              writing.get()));
  writing = ProcessFd();

  std::string printed;
  std::array<char, 512> buffer{};
  for (;;) {
    const ssize_t size = TEMP_FAILURE_RETRY(read(reading.get(), buffer.data(), buffer.size()));
    if (size <= 0) break;
    printed.append(buffer.data(), size);
  }
  // The exit status is ignored, because the program's own SIGCHLD handler may collect it.
  TEMP_FAILURE_RETRY(waitpid(starter, nullptr, 0));
  while (printed.ends_with('\n')) printed.pop_back();
  return printed;
}

}  // namespace

Result<std::shared_ptr<Session>> StartServer(const SocketPath& socket, const std::string& program) {
  ASSIGN_OR_RETURN(const ProcessFd lock, LockStarting(socket));
  auto session = Session::Get(socket);
  // A server that exits without printing anything was killed, so it is started again.
  for (int tries = 0; tries < 3 && !session && session.error().Is(kServerUnavailable); ++tries) {
    ASSIGN_OR_RETURN(const std::string printed, RunDetached(socket, program));
    session = Session::Get(socket);
    if (session || printed.empty()) continue;
    return Fail(kServerUnavailable, "the server did not start: ", Printable(printed));
  }
  return session;
}

}  // namespace resident::client

#include "client/cli/child.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <iostream>

namespace resident::cli {
namespace {

// All signals except those of job control, which must also stop this process for the shell to
// notice.
sigset_t RelayedSignals() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int own : {SIGTSTP, SIGTTIN, SIGTTOU}) sigdelset(&signals, own);
  return signals;
}

[[noreturn]] void ExecChild(std::vector<std::string>& command, pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  execvp(arguments[0], arguments.data());
  const int status = errno == ENOENT ? 127 : 126;
  const std::string cause = ErrnoText();
  std::cerr << "resident: cannot run " << Quote(command[0]) << ": " << cause << ".\n";
  _exit(status);
}

}  // namespace

Result<int> RunChild(std::vector<std::string> command) {
  const sigset_t relayed = RelayedSignals();
  sigset_t before;
  sigprocmask(SIG_BLOCK, &relayed, &before);
  // If SIGCHLD were ignored, waitpid would get no status.
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) return SystemFailure("fork");
  if (child == 0) {
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    ExecChild(command, parent);
  }
  for (int status = 0;;) {
    siginfo_t received{};
    if (sigwaitinfo(&relayed, &received) < 0) continue;
    if (waitpid(child, &status, WNOHANG) == child) return status;
    // A terminal also sends its signals to the child, except the hang-up that it sends to a session
    // leader.
    const bool is_sent = received.si_code <= SI_USER && received.si_pid != child;
    const bool is_hangup = received.si_signo == SIGHUP && getsid(0) == parent;
    if (is_sent || is_hangup) kill(child, received.si_signo);
  }
}

void ExitWithStatus(int wait_status) {
  if (WIFEXITED(wait_status)) _exit(WEXITSTATUS(wait_status));
  const int fatal = WTERMSIG(wait_status);
  const rlimit no_core{};  // A core dump here would replace the child's.
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(fatal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, fatal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  std::raise(fatal);
  _exit(128 + fatal);  // A container's first process ignores even the signals that it sends itself.
}

}  // namespace resident::cli

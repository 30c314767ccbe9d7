#include "client/process.h"

#include <fcntl.h>
#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <set>

namespace resident::client {
namespace {

struct Process {
  std::recursive_mutex mutex;
  std::atomic<uint64_t> generation = 0;
  std::set<Fd*> descriptors;
};

// Created on first use and never destroyed, like all of the library's state, because inside the
// shim any constructor or destructor may call the library.
Process& TheProcess() {
  static Process& process = *new Process;
  return process;
}

void BeginChild() {
  std::construct_at(&TheProcess().mutex);  // A thread of the parent held the mutex.
  ++TheProcess().generation;
  for (Fd* fd : TheProcess().descriptors) *fd = Fd();
}

[[gnu::constructor]] void PrepareForForks() {
  pthread_atfork([] { TheProcess().mutex.lock(); }, [] { TheProcess().mutex.unlock(); },
                 BeginChild);
  // Grows the descriptor table now, while that is cheap. It takes milliseconds once there are
  // threads.
  ClosedFirstAtDeath(Fd(open("/", O_PATH | O_CLOEXEC)));
}

}  // namespace

std::unique_lock<std::recursive_mutex> LockProcess() {
  return std::unique_lock(TheProcess().mutex);
}

uint64_t ProcessGeneration() { return TheProcess().generation; }

Status StartThread(std::function<void()> body) {
  using Body = std::function<void()>;
  auto owned = std::make_unique<Body>(std::move(body));
  const auto run = [](void* given) -> void* {
    try {
      (*std::unique_ptr<Body>(static_cast<Body*>(given)))();
    } catch (const std::exception&) {
      return nullptr;
    }
    return nullptr;
  };
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const int error = pthread_create(&thread, nullptr, run, owned.get());
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  errno = error;
  if (error) return SystemFailure("starting a thread");
  std::ignore = owned.release();
  pthread_setname_np(thread, "resident");
  pthread_detach(thread);
  return {};
}

Fd ClosedFirstAtDeath(Fd fd) {
  constexpr int kHigh = 1000;  // Just under the usual descriptor limit.
  Fd high(fcntl(fd.get(), F_DUPFD_CLOEXEC, kHigh));
  return high ? std::move(high) : std::move(fd);
}

ProcessFd::ProcessFd(Fd fd) : fd_(new Fd(std::move(fd))) {
  TheProcess().descriptors.insert(fd_.get());
}

Result<ProcessFd> ProcessFd::Open(const std::function<Result<Fd>()>& open) {
  const auto lock = LockProcess();
  ASSIGN_OR_RETURN(Fd fd, open());
  return ProcessFd(std::move(fd));
}

void ProcessFd::Close::operator()(Fd* fd) const {
  const auto lock = LockProcess();
  TheProcess().descriptors.erase(fd);
  delete fd;
}

}  // namespace resident::client

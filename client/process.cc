#include "client/process.h"

#include <fcntl.h>
#include <pthread.h>

#include <atomic>
#include <set>

namespace resident::client {
namespace {

struct Process {
  std::recursive_mutex mutex;
  std::atomic<uint64_t> generation = 0;
  std::set<Fd*> descriptors;
};

// Never destroyed, so that a dataset can be released by any destructor at exit.
Process& process = *new Process;

void BeginChild() {
  std::construct_at(&process.mutex);  // Its owner was a thread of the parent.
  ++process.generation;
  for (Fd* fd : process.descriptors) *fd = Fd();
}

[[gnu::constructor]] void Prepare() {
  pthread_atfork([] { process.mutex.lock(); }, [] { process.mutex.unlock(); }, BeginChild);
  // Growing the descriptor table is free now, and takes milliseconds once there are threads.
  ClosedFirstAtDeath(Fd(open("/", O_PATH | O_CLOEXEC)));
}

}  // namespace

std::unique_lock<std::recursive_mutex> LockProcess() { return std::unique_lock(process.mutex); }

uint64_t ProcessGeneration() { return process.generation; }

Fd ClosedFirstAtDeath(Fd fd) {
  constexpr int kHigh = 1000;  // Just under the usual limit.
  Fd high(fcntl(fd.get(), F_DUPFD_CLOEXEC, kHigh));
  return high ? std::move(high) : std::move(fd);
}

ProcessFd::ProcessFd(Fd fd) : fd_(new Fd(std::move(fd))) { process.descriptors.insert(fd_.get()); }

Result<ProcessFd> ProcessFd::Open(const std::function<Result<Fd>()>& open) {
  const auto lock = LockProcess();
  ASSIGN_OR_RETURN(Fd fd, open());
  return ProcessFd(std::move(fd));
}

void ProcessFd::Close::operator()(Fd* fd) const {
  const auto lock = LockProcess();
  process.descriptors.erase(fd);
  delete fd;
}

}  // namespace resident::client

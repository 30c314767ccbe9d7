#include "client/process.h"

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

[[gnu::constructor]] void WatchForks() {
  pthread_atfork([] { process.mutex.lock(); }, [] { process.mutex.unlock(); }, BeginChild);
}

}  // namespace

std::unique_lock<std::recursive_mutex> LockProcess() { return std::unique_lock(process.mutex); }

uint64_t ProcessGeneration() { return process.generation; }

Result<ProcessFd> ProcessFd::Open(const std::function<Result<Fd>()>& open) {
  const auto lock = LockProcess();
  ASSIGN_OR_RETURN(Fd fd, open());
  ProcessFd opened;
  opened.fd_.reset(new Fd(std::move(fd)));
  process.descriptors.insert(opened.fd_.get());
  return opened;
}

void ProcessFd::Close::operator()(Fd* fd) const {
  const auto lock = LockProcess();
  process.descriptors.erase(fd);
  delete fd;
}

}  // namespace resident::client

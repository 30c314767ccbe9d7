// The process that makes one remote program's CUDA calls. `resident serve-remote` starts it.
#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>

#include "remote/network/tls.h"
#include "remote/worker/executor.h"
#include "shim/report.h"

namespace resident::remote {
namespace {

// The driver takes a GPU's addresses from this process's address space, from the top down. Using up
// the top moves them below where the program has its own memory, so that the program can tell the
// two apart.
void ReserveHighAddresses() {
  constexpr size_t kSize = size_t{4} << 40;
  std::ignore = mmap(nullptr, kSize, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

// Has malloc keep an uploaded chunk's pages for the next chunk, which would fault them in again.
void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 2 * kChunkSize);
  mallopt(M_TRIM_THRESHOLD, kWindow);
}

// Returns only on failure. The objects are leaked, because other threads use them until the exit.
Status Serve(const WorkerOptions& options, const std::string& client) {
  ASSIGN_OR_RETURN(const Credentials credentials,
                   Credentials::Load(options.tls_directory, Role::kNode));
  std::string subject;
  ASSIGN_OR_RETURN(std::unique_ptr<Transport> transport,
                   credentials.Accept(Fd(kWorkerSocket), subject));

  ReserveHighAddresses();
  KeepFreedMemory();
  ASSIGN_OR_RETURN(Output output, Output::Capture());
  auto& program = *new Program(std::move(transport));
  if (!program.Start()) return Fail(kSystemFailed, "cannot start a thread");
  auto& executor =
      *new Executor(options, Cat(Quote(subject), " at ", client), program, std::move(output));
  const Op malformed = executor.Run();
  return Fail(kInvalidArgument, "it sent a malformed message for ", NameOf(malformed));
}

}  // namespace
}  // namespace resident::remote

int main(int argc, char** argv) {
  using namespace resident::remote;
  const std::optional<WorkerOptions> options = WorkerOptions::FromArguments({argv, argv + argc});
  if (!options) {
    resident::shim::Print("this program is for `resident serve-remote` to start.");
    return 1;
  }
  std::signal(SIGPIPE, SIG_IGN);
  fcntl(kWorkerSocket, F_SETFD, FD_CLOEXEC);
  const std::string client = PeerAddress(kWorkerSocket).ToText();
  const resident::Status served = Serve(*options, client);
  Output::Log(resident::Cat("refused ", client, ": ", served.error().message));
  _exit(0);  // Any other status makes the listener log a fault of the worker's own.
}

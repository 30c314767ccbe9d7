#include "client/reader_identity.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>

#include "client/process.h"
#include "common/command_line.h"
#include "common/fd.h"
#include "common/quantity.h"

namespace resident::client {
namespace {

// Returns "" if the file cannot be read.
std::string StartOfFile(const char* path) {
  const Fd file(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string text(4096, 0);
  text.resize(std::max<ssize_t>(read(file.get(), text.data(), text.size()), 0));
  return text;
}

std::string VariableOr(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value && *value ? value : otherwise;
}

// A pod's host name is its own name, unless it has the node's network.
std::string PodName() {
  const bool is_in_pod = std::getenv("KUBERNETES_SERVICE_HOST") != nullptr;
  std::array<char, 256> host{};
  if (is_in_pod) gethostname(host.data(), host.size() - 1);
  const std::string name = VariableOr("POD_NAME", host.data());
  if (name.empty()) return "";
  const std::string space = VariableOr(
      "POD_NAMESPACE",
      std::string(Trimmed(StartOfFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace"))));
  return space.empty() ? name : Cat(space, "/", name);
}

}  // namespace

// Printable may exceed its limit by one escaped character and "...".
const ReaderIdentity& ReaderIdentity::Get() {
  static constinit const ReaderIdentity* identity = nullptr;
  const auto lock = LockProcess();
  if (!identity) {
    identity = new ReaderIdentity{
        .program = Printable(program_invocation_short_name, 64),
        .command = Printable(CommandWithoutSecrets(StartOfFile("/proc/self/cmdline")), 224),
        .pod = Printable(PodName(), 96)};
  }
  return *identity;
}

}  // namespace resident::client

#include "shim/server.h"

#include "common/socket_path.h"
#include "common/unix_socket.h"

namespace resident::shim {

Status FromLibrary(resident_error* error) {
  if (!error) return {};
  const Owned<resident_error*> owner(error, resident_error_free);
  return Failure(Error{static_cast<Code>(resident_error_code(error)), resident_error_reason(error),
                       resident_error_message(error)});
}

Server::Server(const Settings& settings, Report& report)
    : call_options_{sizeof call_options_, static_cast<uint64_t>(settings.stall_timeout.count())} {
  std::ignore = Connect();  // If this fails, the report gives the error for each allocation.
  for (const auto& [name, trusted] : settings.names) {
    const std::string flag = (trusted ? "--trust " : "--share ") + name;
    if (const Result<uint64_t> size = SizeOf(name)) {
      registered_.push_back({{.name = name, .trusted = trusted, .flag = flag}, *size});
    } else {
      report.Add(0, Outcome::kRemark, Cat(flag, " has no effect: ", size.error().message));
    }
  }
}

std::vector<Candidate> Server::Named(uint64_t size) const {
  std::vector<Candidate> named;
  for (const Registered& dataset : registered_) {
    if (dataset.size == size) named.push_back(dataset.candidate);
  }
  return named;
}

Result<Owned<resident_dataset*>> Server::Acquire(const Gpu& gpu, const Candidate& candidate,
                                                 bool may_wait) {
  resident_acquire_options options{.struct_size = sizeof options,
                                   .device = gpu.id.text.c_str(),
                                   .stall_timeout_ms = call_options_.timeout_ms,
                                   .flags = RESIDENT_ACQUIRE_UNMAPPED,
                                   .key = candidate.key.empty() ? nullptr : candidate.key.c_str()};
  if (!candidate.trusted) options.flags |= RESIDENT_ACQUIRE_DIGEST;
  // The program already has the bytes, so they are not fetched from another node.
  if (options.key) options.flags |= RESIDENT_ACQUIRE_LOCAL;
  if (!may_wait) options.flags |= RESIDENT_ACQUIRE_NO_WAIT;
  resident_dataset* dataset = nullptr;
  RETURN_IF_ERROR(
      Call([&] { return resident_acquire(client_, candidate.name.c_str(), &options, &dataset); }));
  return Owned<resident_dataset*>(dataset, [](resident_dataset* held) { resident_release(&held); });
}

void Server::EvictDiscarded() {
  std::erase_if(discarded_, [&](const std::string& name) {
    const Status evicted =
        Call([&] { return resident_evict(client_, name.c_str(), &call_options_); });
    return evicted || !evicted.error().Is(kReplicaInUse);
  });
}

void Server::RetryAfterReclaim(const Gpu& gpu, uint64_t size,
                               const std::function<bool()>& attempt) {
  constexpr int kTries = 4;
  const resident_reclaim_options options{.struct_size = sizeof options,
                                         .device = gpu.id.text.c_str(),
                                         .timeout_ms = call_options_.timeout_ms};
  for (int tries = 0; tries < kTries; ++tries) {
    if (!Call([&] { return resident_reclaim(client_, size, &options, nullptr); }) || attempt())
      return;
  }
}

// Retries each time if the server is absent, but waits only once for a server that hangs.
Status Server::Connect() {
  if (client_ || !hung_) return hung_;
  Status connected = FromLibrary(resident_connect(nullptr, &client_));
  if (!connected && connected.error().Is(kDeadlineExceeded)) hung_ = connected;
  return connected;
}

// Waits only once for a server that is down, until that server has come back.
Status Server::Call(const std::function<resident_error*()>& call) {
  RETURN_IF_ERROR(Connect());
  if (!down_) {
    ASSIGN_OR_RETURN(const SocketPath socket, SocketPath::Resolve(""));
    if (!socket.is_default && NobodyListens(socket.handles())) return down_;
  }
  Status status = FromLibrary(call());
  down_ = !status && status.error().Is(kServerUnavailable) ? status : Status();
  return status;
}

Result<uint64_t> Server::SizeOf(const std::string& name) {
  resident_summary summary{.struct_size = sizeof summary};
  RETURN_IF_ERROR(
      Call([&] { return resident_summarize(client_, name.c_str(), &call_options_, &summary); }));
  if (summary.tensor_count == 1) return summary.size;
  return Fail(kInvalidArgument, "it has ", Count(summary.tensor_count, "tensor"), ", not one");
}

}  // namespace resident::shim

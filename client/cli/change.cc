#include "client/cli/change.h"

#include <fcntl.h>
#include <sys/file.h>

#include <iostream>

#include "client/cli/listing.h"
#include "client/cli/output.h"
#include "client/cli/progress.h"
#include "client/hints.h"
#include "client/requests.h"
#include "common/unix_socket.h"

namespace resident::cli {
namespace {

std::string Summary(const v1::Dataset& dataset) {
  std::string places;
  for (const v1::Replica& replica : dataset.replicas()) {
    if (replica.version() != dataset.version() || replica.state() == v1::REPLICA_STATE_DAMAGED ||
        replica.cache_bytes())
      continue;
    places += Cat(places.empty() ? "resident on " : " and ", ShortDevice(replica.device()));
  }
  if (places.empty() && dataset.cache_bytes())
    places = "paged through " + ByteSize(dataset.cache_bytes());
  return Cat(Printable(dataset.name(), SIZE_MAX), " version ", dataset.version(), ": ",
             Count(dataset.tensor_count(), "tensor"), ", ", ByteSize(dataset.size()), ", ",
             places.empty() ? "not loaded yet" : places, dataset.pinned() ? ", pinned" : "");
}

// Runs `change` for a name or, if there is no such dataset, for each entry that was built under it.
// Returns the last failure, and prints the earlier ones.
Status ForEachDataset(Server& server, const std::vector<std::string>& names,
                      const std::function<Status(const std::string&)>& change,
                      bool spares_durable = false) {
  Status last;
  const auto note = [&](Status status) {
    if (status) return;
    if (!last) PrintError(last.error());
    last = std::move(status);
  };
  for (const std::string& name : names) {
    const Status status = change(name);
    std::vector<v1::Dataset> entries;
    if (!status && status.error().Is(kDatasetNotFound)) {
      ASSIGN_OR_RETURN(const auto all, ListAll(server, v1::ListDatasetsRequest()));
      entries = DatasetsCalled(all, name);
    }
    if (entries.empty()) note(status);
    for (const v1::Dataset& entry : entries) {
      if (spares_durable && entry.durable()) {
        note(Fail(kInvalidArgument, Quote(entry.name()),
                  " is durable, and stays. To remove it, give that name or add --yes."));
      } else {
        note(change(entry.name()));
      }
    }
  }
  return last;
}

}  // namespace

Status Register(Server& server, v1::RegisterRequest request, bool json) {
  ASSIGN_OR_RETURN(*request.mutable_device(), server.DeviceFor(request.device()));
  std::jthread progress = ShowProgress(server, request.name());
  ASSIGN_OR_RETURN(const auto response, server.Call<v1::RegisterResponse>("Register", request));
  progress = {};
  if (json) {
    PrintJson(response);
  } else {
    std::cout << Summary(response.dataset()) << '\n';
    if (!response.warning().empty()) {
      std::cerr << "resident: " << Printable(response.warning(), SIZE_MAX) << '\n';
    }
  }
  return {};
}

Status Prefetch(Server& server, const std::string& source, resident_acquire_options options,
                bool json) {
  options.on_wait = DrawProgress;
  const auto response = client::Prefetch(server.client(), source, options)
                            .and_then(Server::Parse<v1::PrefetchResponse>);
  ClearProgress();
  if (!response) {
    if (json) PrintJson(response.error());
    return Failure(response.error());
  }
  if (json) {
    PrintJson(*response);
  } else if (response->has_dataset()) {
    std::cout << Summary(response->dataset()) << '\n';
  }
  return {};
}

Status Reclaim(Server& server, uint64_t bytes, const resident_reclaim_options& options) {
  ASSIGN_OR_RETURN(const uint64_t freed, client::Reclaim(server.client(), bytes, options));
  std::cout << "Freed " << ByteSize(freed) << ".\n";
  return {};
}

Status Evict(Server& server, v1::EvictRequest request, const std::vector<std::string>& names) {
  ASSIGN_OR_RETURN(*request.mutable_device(), server.DeviceFor(request.device()));
  if (request.device() == "all") request.clear_device();
  std::optional<uint64_t> freed;
  const auto evict = [&](const std::string& name) -> Status {
    request.set_name(name);
    ASSIGN_OR_RETURN(const auto response, server.Call<v1::EvictResponse>("Evict", request));
    freed = freed.value_or(0) + response.freed_bytes();
    return {};
  };
  Status status = names.empty() ? evict("") : ForEachDataset(server, names, evict);
  if (freed) std::cout << "Freed " << ByteSize(*freed) << ".\n";
  return status;
}

Status Remove(Server& server, const std::vector<std::string>& names, bool yes) {
  const auto remove = [&](const std::string& name) {
    return client::Unregister(server.client(), name, kNoDeadline);
  };
  return ForEachDataset(server, names, remove, /*spares_durable=*/!yes);
}

Status Stop(Server& server) {
  const SocketPath& socket = server.client().socket();
  const auto session = client::Session::Get(socket);  // Client::Connect would start a server.
  if (!session) {
    if (!NobodyListens(socket.handles())) return Failure(session.error());
    std::cout << "No server is running at " << Printable(socket.grpc) << ".\n";
    return {};
  }
  RETURN_IF_ERROR((*session)->Call("Stop", "", kNoDeadline));
  // The server releases this lock last, after it has freed its memory.
  const Fd lock(open(socket.lock().c_str(), O_RDONLY | O_CLOEXEC));
  if (lock) flock(lock.get(), LOCK_SH);
  return {};
}

}  // namespace resident::cli

#include "server/service/prefetch.h"

#include <algorithm>

#include "server/service/open_source.h"
#include "server/service/resolve_name.h"

namespace resident::server {
namespace {

// The scheme and host of a URL, or nothing for a path. A slow server delays only its own loads.
std::string ServerOf(const Source& source) {
  const std::string& shown = source.location.shown;
  return source.location.is_url() ? shown.substr(0, shown.find('/', shown.find("://") + 3)) : "";
}

void PrefetchOrReport(TenantService& service, const PrefetchCommand& command,
                      const CancellationToken& token) {
  const Result<DatasetPtr> done = Prefetch(service, command, token);
  if (done || token.stop_requested()) return;
  service.options.on_prefetch_failed(service.tenant, done.error());
}

}  // namespace

Result<DatasetPtr> Prefetch(TenantService& service, const PrefetchCommand& command,
                            const CancellationToken& token) {
  RequestState request({.priority = command.priority, .prefetch = true}, token);
  ASSIGN_OR_RETURN(const ResidentVersion resident, MakeResident(service, command.query, request));
  return service.Find(resident.version->name);
}

void ReloadPinned(TenantService& service) {
  std::map<std::string, std::vector<PrefetchCommand>> by_server;
  for (const DatasetPtr& dataset : service.registry.All()) {
    for (const auto& [device, kind] : dataset->pinned_on) {
      by_server[ServerOf(dataset->sighting.source)].push_back({{.name = dataset->version->name,
                                                                .device = {device},
                                                                .kind = kind,
                                                                .local = true,
                                                                .may_borrow = true}});
    }
  }
  for (auto& [server, commands] : by_server) {
    const Status started = service.background.Start([&service, commands = std::move(commands)] {
      const CancellationToken stopping = service.stopping.token();
      for (const PrefetchCommand& command : commands) {
        // The dataset may have been evicted or removed since the start.
        const DatasetPtr dataset = service.registry.FindOrNull(command.query.name);
        const StoredPlacement place(command.query.device.text, command.query.kind);
        if (stopping.stop_requested() || !dataset || !dataset->pinned_on.contains(place)) continue;
        PrefetchOrReport(service, command, stopping);
      }
    });
    if (!started) service.options.on_prefetch_failed(service.tenant, started.error());
  }
}

Status PrefetchQueue::Add(PrefetchCommand command, const CancellationToken& token) {
  const ReplicaQuery& query = command.query;
  HandleKind usual = {};
  std::string server;
  if (query.source) {
    RETURN_IF_ERROR(CheckSource(service_, *query.source, token));
    server = ServerOf(*query.source);
  } else {
    ASSIGN_OR_RETURN(const DatasetPtr dataset, ResolveName(service_, query.name));
    usual = dataset->options.handle_kind;
    server = ServerOf(dataset->sighting.source);
    if (command.priority == 0) command.priority = dataset->options.priority;
  }
  RETURN_IF_ERROR(service_.node.devices.Place(query.device, query.kind, usual));

  const MutexLock lock(mutex_);
  if (queued_ >= kMaxQueued) {
    return Fail(kTooManyRequests, kMaxQueued, " prefetches are queued. Try again later.");
  }
  if (!by_server_.contains(server)) {
    RETURN_IF_ERROR(workers_.Start([this, server] { RunAll(server); }));
  }
  std::deque<PrefetchCommand>& queue = by_server_[server];
  const auto position =
      std::ranges::upper_bound(queue, command.priority, std::greater(), &PrefetchCommand::priority);
  queue.insert(position, std::move(command));
  ++queued_;
  return {};
}

// A prefetch counts as queued until it has ended, which also limits the number of threads.
void PrefetchQueue::RunAll(const std::string& server) {
  const MutexLock lock(mutex_);
  std::deque<PrefetchCommand>& queue = by_server_.at(server);
  for (; !queue.empty() && !closing_.token().stop_requested(); --queued_) {
    const PrefetchCommand command = std::move(queue.front());
    queue.pop_front();
    const MutexUnlock unlock(mutex_);
    PrefetchOrReport(service_, command, closing_.token());
  }
  by_server_.erase(server);
}

}  // namespace resident::server

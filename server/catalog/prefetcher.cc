#include "server/catalog/prefetcher.h"

#include <algorithm>

namespace resident::server {

Prefetcher::Prefetcher(Catalog& catalog, std::function<void(const Error&)> on_failure)
    : catalog_(catalog),
      on_failure_(std::move(on_failure)),
      worker_([this](const std::stop_token& stop) { Work(stop); }) {}

Status Prefetcher::Add(const AcquireCommand& command) {
  AcquireCommand queued = command;
  HandleKind usual = {};
  if (command.source) {
    RETURN_IF_ERROR(catalog_.CheckSource(*command.source));
  } else {
    ASSIGN_OR_RETURN(const auto dataset, catalog_.Resolve(command.name));
    usual = dataset->options.handle_kind;
    if (queued.hints.priority == 0) queued.hints.priority = dataset->options.priority;
  }
  RETURN_IF_ERROR(catalog_.devices().Place(command.device, command.kind, usual));

  const std::scoped_lock lock(mutex_);
  if (queue_.size() == kMaxQueued) {
    return Fail(kTooManyRequests, kMaxQueued, " prefetches are queued. Try again later.");
  }
  const auto priority = [](const AcquireCommand& other) { return other.hints.priority; };
  queue_.insert(std::ranges::upper_bound(queue_, priority(queued), std::greater(), priority),
                queued);
  added_.notify_one();
  return {};
}

void Prefetcher::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (added_.wait(lock, stop, [this] { return !queue_.empty(); }) && !stop.stop_requested()) {
    const AcquireCommand command = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    const auto done = catalog_.Prefetch(command, [&] { return !stop.stop_requested(); });
    if (!done) on_failure_(done.error());
    lock.lock();
  }
}

}  // namespace resident::server

#include "server/service/event_log.h"

#include <algorithm>

namespace resident::server {

void EventLog::Add(Event event) {
  const bool is_of_acquire =
      event.kind == Event::Kind::kShared || event.kind == Event::Kind::kSuspended;
  const auto added = std::make_shared<Event>(std::move(event));
  const MutexLock lock(mutex_);
  added->time = latest_ = std::max(StampNow(), latest_ + 1);
  const auto append = [&](Queue& queue) {
    if (queue.size() == kCapacity) queue.pop_front();
    queue.push_back(added);
  };
  append(queues_[""][is_of_acquire]);
  if (!added->tenant.empty()) append(queues_[added->tenant][is_of_acquire]);
}

std::vector<Event> EventLog::After(const std::string& viewer, Stamp time, size_t limit) const {
  std::vector<std::shared_ptr<const Event>> found;
  if (const MutexLock lock(mutex_); queues_.contains(viewer)) {
    for (const Queue& queue : queues_.at(viewer)) {
      found.insert(found.end(), std::ranges::upper_bound(queue, time, {}, &Event::time),
                   queue.end());
    }
  }
  std::ranges::sort(found, {}, &Event::time);
  found.resize(std::min(found.size(), limit));
  std::vector<Event> events;
  for (const auto& each : found) {
    Event& event = events.emplace_back(*each);
    if (!viewer.empty() && event.requester.tenant != viewer) event.requester = {};
  }
  return events;
}

}  // namespace resident::server

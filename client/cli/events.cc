#include "client/cli/events.h"

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <thread>

#include "absl/time/time.h"
#include "client/cli/listing.h"
#include "client/cli/output.h"
#include "common/device_id.h"

namespace resident::cli {
namespace {

constexpr std::chrono::milliseconds kFollowInterval{200};

Result<std::vector<v1::Event>> EventsAfter(Server& server, int64_t time_ns) {
  const int64_t begun = TimeSince(0).count();
  std::vector<v1::Event> events;
  for (v1::ListEventsRequest request;;) {
    request.set_after_time_ns(events.empty() ? time_ns : events.back().time_ns());
    ASSIGN_OR_RETURN(const auto page,
                     server.CallIfRunning<v1::ListEventsResponse>("ListEvents", request));
    if (page.events().empty()) return events;
    events.insert(events.end(), page.events().begin(), page.events().end());
    if (events.back().time_ns() > begun) return events;  // A busy server always has one more.
  }
}

std::string VerbOf(const v1::Event& event) {
  constexpr auto kVerbs =
      std::to_array<const char*>({"unknown", "loaded", "failed", "shared", "suspended", "adopted",
                                  "demoted", "evicted", "removed"});
  return kVerbs[std::cmp_less(+event.kind(), kVerbs.size()) ? event.kind() : 0];
}

std::string CauseOf(const v1::Event& event) {
  const std::string& cause = event.cause();
  if (cause == "idle") return "it was idle for longer than the server's --idle-timeout";
  if (cause == "evicted") return "`resident evict`, `resident prune` or an Evict call asked for it";
  if (cause == "unnamed") return "its name was removed or has a newer version";
  if (cause == "duplicate") return "there is another copy";
  if (cause != "reclaimed") return "it was " + cause;
  const std::string& other = event.displaced_by();
  return Cat(other.empty() ? "another request" : Quote(other), " needed its memory");
}

// The words that follow an event's verb.
std::string DetailOf(const v1::Event& event) {
  std::string text;
  const auto add = [&](const std::string& part) { text += Cat(text.empty() ? "" : ", ", part); };
  if (!event.cache().empty()) add("to the " + event.cache());
  if (!event.cause().empty()) add("because " + CauseOf(event));
  if (event.reader().ByteSizeLong() > 0) add("for " + Describe(event.reader()));
  if (!event.error().empty()) add(event.error());
  return text;
}

// The columns have fixed widths, because later lines are not known yet.
std::string LineOf(const v1::Event& event, const std::string& viewer) {
  const auto padded = [](std::string text, size_t width) {
    return text.append(width - std::min(width, text.size()) + 2, ' ');
  };
  const std::string line = Cat(
      absl::FormatTime("%Y-%m-%d %H:%M:%S  ", absl::FromUnixNanos(event.time_ns()),
                       absl::LocalTimeZone()),
      padded(VerbOf(event), 9), padded(QualifiedName(event.tenant(), event.dataset(), viewer), 32),
      padded(event.device().empty() ? "" : ByteSize(event.size()), 9),
      padded(ShortDevice(event.device()), 12), DetailOf(event));
  return Printable(line.substr(0, line.find_last_not_of(' ') + 1), 4096);
}

}  // namespace

Status PrintEvents(Server& server, const std::vector<std::string>& names, bool follow, bool json) {
  ASSIGN_OR_RETURN(const v1::GetStatusResponse status, server.GetStatus());
  bool has_printed = false;
  for (int64_t latest = 0;; std::this_thread::sleep_for(kFollowInterval)) {
    const Result<std::vector<v1::Event>> events = EventsAfter(server, latest);
    if (!events && follow && events.error().Is(kServerUnavailable)) continue;
    RETURN_IF_ERROR(events);
    for (const v1::Event& event : *events) {
      latest = event.time_ns();
      const auto is_of = [&](const std::string& name) {
        return event.dataset() == name || IsEntryOf(event.dataset(), name);
      };
      if (!names.empty() && std::ranges::none_of(names, is_of)) continue;
      has_printed = true;
      std::cout << (json ? PrintableJson(ToJson(event).dump()) : LineOf(event, status.tenant()))
                << '\n';
    }
    if (!follow && !has_printed) {
      std::cerr << "resident: the server has no such event. It takes names as `resident ls` shows "
                   "them, and forgets its events when it restarts. Its log has older ones.\n";
    }
    if (!follow || !std::cout.flush()) return {};
  }
}

std::vector<v1::Event> OwnEvents(Server& server) {
  const std::string viewer = server.GetStatus().value_or(v1::GetStatusResponse()).tenant();
  auto events = EventsAfter(server, 0).value_or(std::vector<v1::Event>());
  std::erase_if(events, [&](const v1::Event& event) { return event.tenant() != viewer; });
  return events;
}

// The freeing of a removed name's replicas adds nothing.
EvictionHistory::EvictionHistory(Server& server) {
  for (const v1::Event& event : OwnEvents(server)) {
    if (event.cause() == "unnamed") continue;
    const v1::EventKind kind = event.kind();
    if (kind == v1::EVENT_KIND_DEMOTED || kind == v1::EVENT_KIND_EVICTED ||
        kind == v1::EVENT_KIND_REMOVED) {
      latest_[event.dataset()] = event;
    } else if (kind == v1::EVENT_KIND_LOADED && event.device() != HostCacheId().text) {
      latest_.erase(event.dataset());
    }
  }
}

std::string EvictionHistory::Explain(const std::string& name) const {
  const v1::Event* latest = nullptr;
  for (auto entry = latest_.lower_bound(name);
       entry != latest_.end() && entry->first.starts_with(name); ++entry) {
    const auto& [dataset, event] = *entry;
    if (dataset != name && !IsEntryOf(dataset, name)) continue;
    if (!latest || event.time_ns() > latest->time_ns()) latest = &event;
  }
  if (!latest) return "";
  const std::string detail = DetailOf(*latest);
  return Cat(VerbOf(*latest), " ", ShortDuration(TimeSince(latest->time_ns())), " ago",
             detail.empty() ? "" : ", ", detail);
}

}  // namespace resident::cli

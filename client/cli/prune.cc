#include "client/cli/prune.h"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <map>
#include <ranges>
#include <set>

#include "client/cli/events.h"
#include "client/cli/listing.h"
#include "client/cli/output.h"
#include "client/requests.h"
#include "common/quantity.h"

namespace resident::cli {
namespace {

using std::chrono::nanoseconds;

Result<nanoseconds> ParseIdleTime(const std::string& text) {
  constexpr auto kUnits =
      std::to_array<Unit>({{"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}, {"w", 7 * 86400}});
  constexpr uint64_t kCentury = 36525ULL * 86400;
  if (text == "0") return nanoseconds();
  if (const auto seconds = ParseQuantity(text, kUnits)) {
    return std::chrono::seconds(std::min(*seconds, kCentury));
  }
  return Fail(kInvalidArgument, Quote(text),
              " is not a duration. Write one such as 30m, 12h or 7d.");
}

bool Matches(const v1::Dataset& dataset, const std::string& pattern) {
  return fnmatch(pattern.c_str(), dataset.name().c_str(), 0) == 0 ||
         IsEntryOf(dataset.name(), pattern) || dataset.model() == pattern;
}

// The time of each dataset's latest event.
using LastUses = std::map<std::string, int64_t>;

LastUses FetchLastUses(Server& server) {
  LastUses times;
  for (const v1::Event& event : OwnEvents(server)) times[event.dataset()] = event.time_ns();
  return times;
}

// Data that is only on disk is idle since its last event. Without one, cached data counts from its
// creation. Durable data may be irreplaceable, so it counts only from the oldest event that is
// left.
nanoseconds IdleTimeOf(const v1::Dataset& dataset, const LastUses& last_uses) {
  const std::vector<v1::Replica> replicas = AllReplicasOf(dataset);
  if (replicas.empty()) {
    if (last_uses.contains(dataset.name())) return TimeSince(last_uses.at(dataset.name()));
    if (!dataset.durable()) return TimeSince(dataset.create_time_ns());
    return last_uses.empty() ? nanoseconds()
                             : TimeSince(std::ranges::min(last_uses | std::views::values));
  }
  return std::chrono::milliseconds(std::ranges::min(replicas, {}, &v1::Replica::idle_ms).idle_ms());
}

// An entry stays if a registered name has its replica or its file in the disk cache, because
// evicting the entry would take those away.
std::vector<v1::Dataset> IdleEntries(const v1::ListDatasetsResponse& all) {
  std::set<std::string> registered;
  std::set<std::string> cached_sources;
  const auto source_of = [](const v1::Dataset& dataset) {
    return dataset.source().SerializeAsString();
  };
  for (const v1::Dataset& dataset : all.datasets()) {
    if (dataset.automatic()) continue;
    for (const v1::Replica& replica : AllReplicasOf(dataset)) registered.insert(replica.id());
    if (dataset.in_disk_cache() && dataset.has_source()) cached_sources.insert(source_of(dataset));
  }
  const auto is_wanted = [&](const v1::Replica& replica) {
    return replica.lease_count() > 0 || replica.state() == v1::REPLICA_STATE_LOADING ||
           registered.contains(replica.id());
  };
  std::vector<v1::Dataset> idle;
  for (const v1::Dataset& dataset : all.datasets()) {
    if (!dataset.automatic() || dataset.pinned()) continue;
    if (dataset.in_disk_cache() && cached_sources.contains(source_of(dataset))) continue;
    if (std::ranges::none_of(AllReplicasOf(dataset), is_wanted)) idle.push_back(dataset);
  }
  return idle;
}

void PrintCandidates(const std::vector<v1::Dataset>& candidates, const LastUses& last_uses) {
  std::vector<Row> rows = {{"NAME", "SIZE", "IDLE", "KEPT IN", "MODEL"}};
  for (const v1::Dataset& dataset : candidates) {
    std::string places;
    const auto add = [&](const std::string& place) {
      places += Cat(places.empty() ? "" : ", ", place);
    };
    for (const v1::Replica& replica : AllReplicasOf(dataset)) add(ShortDevice(replica.device()));
    if (dataset.in_disk_cache()) add("disk-cache");
    if (dataset.durable()) add("durable");
    rows.push_back({dataset.name(), ByteSize(dataset.size()),
                    ShortDuration(IdleTimeOf(dataset, last_uses)), places,
                    dataset.model().empty() ? "-" : dataset.model()});
  }
  PrintTable(rows);
}

std::string Entries(size_t count) { return Cat(count, count == 1 ? " entry" : " entries"); }

// The server refuses the eviction if a reader has come meanwhile.
Status RemoveEntry(Server& server, const v1::Dataset& dataset) {
  RETURN_IF_ERROR(client::Evict(server.client(), dataset.name(), kNoDeadline));
  return dataset.durable() ? client::Unregister(server.client(), dataset.name(), kNoDeadline)
                           : Status();
}

bool MayRemoveDurable(size_t count) {
  if (!isatty(STDIN_FILENO)) {
    std::cout << "Durable data stays (" << Entries(count) << "). To remove it, add --yes.\n";
    return false;
  }
  std::cout << "Also remove the durable data (" << Entries(count) << ") from the disk? [y/N] "
            << std::flush;
  std::string answer;
  std::getline(std::cin, answer);
  return SameButForCase(Trimmed(answer), "y") || SameButForCase(Trimmed(answer), "yes");
}

}  // namespace

Status Prune(Server& server, const PruneOptions& options) {
  if (std::ranges::contains(options.patterns, "")) {
    return Fail(kInvalidArgument, "a name is empty. Give no name to prune every idle entry.");
  }
  ASSIGN_OR_RETURN(const nanoseconds least_idle, ParseIdleTime(options.idle));
  ASSIGN_OR_RETURN(const auto all, ListAll(server, v1::ListDatasetsRequest()));
  const LastUses last_uses = FetchLastUses(server);
  std::vector<v1::Dataset> candidates = IdleEntries(all);
  std::erase_if(candidates, [&](const v1::Dataset& dataset) {
    return IdleTimeOf(dataset, last_uses) < least_idle ||
           (!options.patterns.empty() &&
            std::ranges::none_of(options.patterns, std::bind_front(Matches, std::cref(dataset))));
  });
  for (const std::string& pattern : options.patterns) {
    const auto matches = [&](const v1::Dataset& dataset) { return Matches(dataset, pattern); };
    if (std::ranges::any_of(candidates, matches)) continue;
    std::cout << Quote(pattern)
              << (std::ranges::any_of(all.datasets(), matches)
                      ? " stays: it is in use, was used too recently, or is a registered name.\n"
                      : " matches no dataset.\n");
  }
  if (candidates.empty()) {
    std::cout << "There is nothing to prune.\n";
    return {};
  }
  PrintCandidates(candidates, last_uses);
  std::cout << '\n';

  const size_t durable = std::ranges::count_if(candidates, &v1::Dataset::durable);
  if (durable > 0 && !options.dry_run && !options.yes && !MayRemoveDurable(durable)) {
    std::erase_if(candidates, std::mem_fn(&v1::Dataset::durable));
  }
  size_t count = 0;
  uint64_t bytes = 0;
  for (const v1::Dataset& dataset : candidates) {
    const Status removed = options.dry_run ? Status() : RemoveEntry(server, dataset);
    if (!removed && (removed.error().Is(kReplicaInUse) || removed.error().Is(kDatasetNotFound)))
      continue;
    RETURN_IF_ERROR(removed);
    ++count;
    bytes += dataset.size();
  }
  std::cout << (options.dry_run ? "Would remove " : "Removed ") << Entries(count) << " with "
            << ByteSize(bytes) << " of data"
            << (options.dry_run && durable > 0 && !options.yes
                    ? ", and ask about the durable data.\n"
                    : ".\n");
  return {};
}

}  // namespace resident::cli

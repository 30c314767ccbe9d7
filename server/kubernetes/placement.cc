#include "server/kubernetes/placement.h"

#include <bit>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

namespace resident::server::kubernetes {
namespace {

// A Dataset with `replicas` tries at most this many nodes in the place of those that fail.
constexpr size_t kMaxReplacements = 16;

// About this many nodes load at once for each that has the data, so that no node is asked by more
// than a few.
constexpr size_t kLoadsForEachHolder = 4;

struct Candidate {
  Rank rank;
  std::string name;
  bool holds;
  bool has_failed;
};

// Data that is known by its URL or key may have another content id on each node.
bool Holds(const Node& node, const Record& record, const std::string& label) {
  const auto found = node.labels.find(label);
  return found != node.labels.end() && (record.name.empty() || found->second == record.content);
}

// Returns them in the order of their ranks.
std::vector<Candidate> CandidatesFor(const Record& record,
                                     const std::vector<RunningServer>& servers) {
  const std::string holds = Cat(kHoldsPrefix, record.label);
  const std::string failed = Cat(kFailedPrefix, record.label);
  std::vector<Candidate> candidates;
  for (const auto& [name, address, node] : servers) {
    if (!record.declared.Considers(*node)) continue;
    const bool has_failed = node->labels.contains(failed);
    candidates.push_back(
        {record.RankOf(name), name, !has_failed && Holds(*node, record, holds), has_failed});
  }
  std::ranges::sort(candidates, {}, &Candidate::rank);
  return candidates;
}

size_t CountSelected(const std::vector<Candidate>& candidates, size_t replicas) {
  size_t count = 0;
  for (size_t failed = 0; count < candidates.size() && count < replicas + failed; ++count) {
    if (candidates[count].has_failed && failed < kMaxReplacements) ++failed;
  }
  return count;
}

Rank RankOfFirst(size_t count, const std::vector<Candidate>& candidates) {
  return count == 0 ? kNoNodes : candidates[count - 1].rank;
}

// SOURCE_NOT_FOUND becomes SourceNotFound, as Kubernetes writes its reasons.
std::string InCamelCase(const std::string& reason) {
  std::string words;
  for (const std::string_view word : absl::StrSplit(reason, '_', absl::SkipEmpty())) {
    words += Cat(word.substr(0, 1), absl::AsciiStrToLower(word.substr(1)));
  }
  return words;
}

void Explain(DatasetStatus& status, size_t candidates) {
  const Record& record = *status.record;
  const bool is_current = record.loaded_revision == record.declared.revision;
  const std::string count = Cat("Version ", record.version, " is resident on ", status.ready_nodes,
                                " of ", Count(status.desired_nodes, "node"), ".");
  const auto set = [&](std::string reason, std::string message, bool is_failure = false) {
    status.reason = std::move(reason);
    status.message = std::move(message);
    status.is_failure = is_failure;
  };
  if (is_current && status.desired_nodes > 0 && status.ready_nodes >= status.desired_nodes)
    return set("Ready", count);
  if (const auto& [node, reason, message] = record.failure; !node.empty()) {
    return set(InCamelCase(reason), Cat("On the node ", node, ": ", message), /*is_failure=*/true);
  }
  if (candidates < std::max<size_t>(status.desired_nodes, 1)) {
    return set("TooFewNodes",
               Cat("The Dataset needs more nodes that match its nodeSelector and have a running "
                   "server. There are ",
                   candidates, "."),
               /*is_failure=*/true);
  }
  set("Loading", is_current ? count : "One node is reading the source.");
}

}  // namespace

DatasetStatus PlaceDataset(Record& record, std::optional<size_t> replicas,
                           const std::vector<RunningServer>& servers) {
  Declared& declared = record.declared;
  declared.selected = replicas ? kNoNodes : kAllNodes;
  const std::vector<Candidate> candidates = CandidatesFor(record, servers);
  const std::span selected(candidates.data(),
                           CountSelected(candidates, replicas.value_or(candidates.size())));
  const size_t ready = std::ranges::count_if(selected, &Candidate::holds);
  const size_t failed = std::ranges::count_if(selected, &Candidate::has_failed);
  const bool is_current = record.loaded_revision == record.declared.revision;

  // The number of admitted nodes is a power of two, so that the record is written only a few times.
  const size_t wave =
      std::bit_ceil((kLoadsForEachHolder * (1 + (is_current ? ready : 0))) + failed);
  if (replicas) declared.selected = RankOfFirst(selected.size(), candidates);
  declared.admitted = wave < selected.size() ? RankOfFirst(wave, candidates) : declared.selected;

  const auto failing = std::ranges::find(selected, record.failure.node, &Candidate::name);
  if (failing == selected.end() || (is_current && failing->holds)) record.failure = {};

  DatasetStatus status{.record = &record,
                       .ready_nodes = ready,
                       .desired_nodes = replicas.value_or(candidates.size())};
  Explain(status, candidates.size());
  return status;
}

void UpdateHolders(Record& record, const std::vector<RunningServer>& servers, bool may_remove) {
  const std::string label = Cat(kHoldsPrefix, record.label);
  std::set<std::string> confirmed;
  std::vector<std::string>& holders = record.holders;
  for (const auto& [name, address, node] : servers) {
    // The owner can read its file for another node, even if it has no replica.
    if (name == record.owner && !std::ranges::contains(holders, address))
      holders.push_back(address);
    if (name == record.owner || Holds(*node, record, label)) confirmed.insert(address);
  }
  if (may_remove || holders.size() > 2 * Record::kMaxHolders) {
    std::erase_if(holders,
                  [&](const std::string& address) { return !confirmed.contains(address); });
  }
  size_t count = 0;
  for (const std::string& address : holders) count += confirmed.erase(address);
  for (auto next = confirmed.begin(); next != confirmed.end() && count < Record::kMaxHolders;
       ++count)
    holders.push_back(*next++);
}

}  // namespace resident::server::kubernetes

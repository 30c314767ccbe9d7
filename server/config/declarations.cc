#include "server/config/declarations.h"

#include <algorithm>
#include <ranges>

namespace resident::server {
namespace {

constexpr size_t kMaxWorkers = 8;
constexpr Duration kLongestPause = std::chrono::seconds(10);

}  // namespace

Declarations::Declarations(Catalog& catalog, const Config& config, Listener listener,
                           Duration first_pause)
    : catalog_(catalog), listener_(std::move(listener)), first_pause_(first_pause) {
  for (const auto& stored : catalog_.registry().All()) {
    const std::string& name = stored->version->name;
    const auto declared = config.datasets.find(name);
    if (!stored->options.declared ||
        (declared != config.datasets.end() &&
         declared->second.source.location.shown == stored->sighting.source.location.shown))
      continue;
    listener_(name, Take(Step::kWithdraw, name, {}, {}));
  }
  Apply(config);
}

void Declarations::Apply(const Config& config) {
  Registry::Audiences audiences = config.audiences;
  for (const std::string& name : std::views::keys(config.datasets)) audiences.try_emplace(name);
  catalog_.registry().Reserve(std::move(audiences));
  const std::scoped_lock lock(mutex_);
  for (auto& [name, entry] : entries_) {
    if (!config.datasets.contains(name)) Want(entry, std::nullopt);
  }
  for (const auto& [name, declaration] : config.datasets) Want(entries_[name], declaration);
  while (workers_.size() < std::min(entries_.size(), kMaxWorkers)) {
    workers_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
  }
  ++change_count_;
  changed_.notify_all();
}

Declarations::Progress Declarations::progress() const {
  const std::scoped_lock lock(mutex_);
  Progress progress{.ready = IsReady()};
  for (const auto& [name, entry] : entries_) {
    if (!entry.wanted || (entry.fulfilled && !entry.error)) continue;
    progress.pending.push_back({name, entry.wanted->lazy, entry.DelaysReadiness(), entry.error});
  }
  return progress;
}

bool Declarations::AwaitReady(const std::stop_token& stop) const {
  std::unique_lock lock(mutex_);
  return changed_.wait(lock, stop, [this] { return IsReady(); });
}

// A failure does not if readers still get the version before, nor if the dataset is lazy: its file
// may be one that the application has yet to write.
bool Declarations::Entry::DelaysReadiness() const {
  return wanted && !fulfilled && !(error && (serving || wanted->lazy));
}

bool Declarations::IsReady() const {
  return std::ranges::none_of(std::views::values(entries_), &Entry::DelaysReadiness);
}

void Declarations::Want(Entry& entry, const std::optional<Declaration>& wanted) {
  if (entry.wanted != wanted) {
    entry.fulfilled = false;
    entry.error.reset();
  }
  if (!wanted) entry.serving = false;
  entry.wanted = wanted;
  entry.next = wanted ? Step::kAnnounce : Step::kWithdraw;
  entry.pause = first_pause_;
  entry.due = {};
  ++entry.edition;
}

void Declarations::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  for (auto task = AwaitTask(lock, stop); task != entries_.end(); task = AwaitTask(lock, stop)) {
    task->second.busy = true;
    const auto [name, begun] = *task;
    lock.unlock();
    const auto still_wanted = [&] {
      const std::scoped_lock asking(mutex_);
      return !stop.stop_requested() && task->second.wanted == begun.wanted;
    };
    const auto outcome = Take(begun.next, name, begun.wanted.value_or(Declaration()), still_wanted);
    lock.lock();
    task->second.busy = false;
    if (task->second.edition != begun.edition || stop.stop_requested()) continue;
    if (!Record(task, outcome.transform([](const auto&) {}))) continue;
    lock.unlock();
    listener_(name, outcome);
    lock.lock();
  }
}

// Gives the end when it is stopped.
Declarations::Entries::iterator Declarations::AwaitTask(std::unique_lock<std::mutex>& lock,
                                                        const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    const Time now = Now();
    Time wake = now + kNever;
    auto best = entries_.end();
    for (auto task = entries_.begin(); task != entries_.end(); ++task) {
      const Entry& entry = task->second;
      if (entry.busy || entry.next == Step::kNone) continue;
      wake = std::min(wake, entry.due);
      if (entry.due <= now && (best == entries_.end() || entry.next < best->second.next)) {
        best = task;
      }
    }
    if (best != entries_.end()) return best;
    changed_.wait_until(lock, stop, wake,
                        [&, seen = change_count_] { return change_count_ != seen; });
  }
  return entries_.end();
}

Result<std::shared_ptr<const Dataset>> Declarations::Take(Step step, const std::string& name,
                                                          const Declaration& wanted,
                                                          const Patience& patience) {
  if (step == Step::kWithdraw) {
    RETURN_IF_ERROR(catalog_.Withdraw(name));
    return nullptr;
  }
  // A name that has a version keeps it until the next one is loaded.
  if (step == Step::kAnnounce && (wanted.lazy || catalog_.registry().Find(name))) return nullptr;
  ASSIGN_OR_RETURN(const DeviceId device, catalog_.devices().Resolve(wanted.device));
  return catalog_.Register({.name = name,
                            .source = wanted.source,
                            .device = device,
                            .options = {.handle_kind = wanted.handle_kind,
                                        .pinned = wanted.pinned,
                                        .declared = true,
                                        .priority = wanted.priority,
                                        .cache_bytes = wanted.cache_bytes},
                            .lazy = wanted.lazy || step == Step::kAnnounce},
                           patience);
}

// Returns whether the outcome is news.
bool Declarations::Record(Entries::iterator task, const Status& status) {
  Entry& entry = task->second;
  ++change_count_;
  changed_.notify_all();
  if (status && entry.next == Step::kWithdraw) {
    entries_.erase(task);
    return true;
  }
  if (status && entry.next == Step::kAnnounce) {
    entry.next = Step::kLoad;
    return false;
  }
  if (status) {
    entry.next = Step::kNone;
    entry.fulfilled = true;
    entry.serving = entry.wanted && !entry.wanted->lazy;
    entry.error.reset();
    return true;
  }
  const bool news = !entry.error || entry.error->reason != status.error().reason;
  entry.error = status.error();
  catalog_.registry().Excuse(task->first, status.error());
  entry.due = Now() + entry.pause;
  entry.pause = std::min(2 * entry.pause, kLongestPause);
  return news;
}

}  // namespace resident::server

#include "server/config/reconciler.h"

#include <algorithm>
#include <ranges>

#include "server/service/register.h"

namespace resident::server {
namespace {

constexpr Duration kLongestPause = std::chrono::seconds(10);

}  // namespace

Reconciler::Reconciler(TenantService& service, const Config& config, Listener listener,
                       Duration first_pause)
    : service_(service), listener_(std::move(listener)), first_pause_(first_pause) {
  for (const DatasetPtr& stored : service_.registry.All()) {
    const std::string& name = stored->version->name;
    const auto declared = config.datasets.find(name);
    const bool stays =
        declared != config.datasets.end() &&
        declared->second.source.location.shown == stored->sighting.source.location.shown;
    if (stored->options.declared && !stays) listener_(name, TakeStep(name, Entry()));
  }
  Apply(config);
}

void Reconciler::Apply(const Config& config) {
  Registry::DeclaredNames names = config.shared_with;
  for (const std::string& name : std::views::keys(config.datasets)) names.try_emplace(name);
  service_.names.SetDeclared(names);

  std::vector<CancellationSource> outdated;
  {
    const MutexLock lock(mutex_);
    for (const std::string& name : std::views::keys(entries_)) {
      if (!config.datasets.contains(name)) SetWanted(name, std::nullopt, outdated);
    }
    for (const auto& [name, declaration] : config.datasets) SetWanted(name, declaration, outdated);
    applied_.NotifyAll();
    progressed_.NotifyAll();
  }
  for (const CancellationSource& work : outdated) work.Cancel();
}

Reconciler::Progress Reconciler::progress() const {
  const MutexLock lock(mutex_);
  Progress progress{.ready = IsReady()};
  for (const auto& [name, entry] : entries_) {
    if (!entry.wanted || (entry.fulfilled && !entry.error)) continue;
    progress.pending.push_back({name, entry.wanted->lazy, entry.DelaysReadiness(), entry.error});
  }
  return progress;
}

bool Reconciler::AwaitReady(const CancellationToken& token) const {
  const MutexLock lock(mutex_);
  while (!IsReady()) {
    if (!progressed_.Wait(mutex_, token)) return false;
  }
  return true;
}

// A failure does not delay readiness while readers still get the previous version. Nor does that of
// a lazy dataset, whose file may be one that the application has yet to write.
bool Reconciler::Entry::DelaysReadiness() const {
  return wanted && !fulfilled && !(error && (serving || wanted->lazy));
}

bool Reconciler::IsReady() const {
  return std::ranges::none_of(std::views::values(entries_), &Entry::DelaysReadiness);
}

void Reconciler::SetWanted(const std::string& name, const std::optional<Declaration>& wanted,
                           std::vector<CancellationSource>& outdated) {
  Entry& entry = entries_[name];
  if (entry.wanted != wanted) {
    entry.fulfilled = false;
    entry.error.reset();
    outdated.push_back(std::exchange(entry.cancellation, CancellationSource(closing_.token())));
  }
  if (!wanted) entry.serving = false;
  entry.wanted = wanted;
  entry.next = wanted ? Step::kRegisterName : Step::kRemove;
  entry.pause = first_pause_;
  entry.due = {};
  ++entry.generation;

  if (entry.has_thread) return;
  const Status started = threads_.Start([this, name] { Reconcile(name); });
  entry.has_thread = started.has_value();
  if (!started) entry.error = started.error();
}

// Takes one dataset's steps until it is as declared, or has been removed.
void Reconciler::Reconcile(const std::string& name) {
  const CancellationToken closing = closing_.token();
  const MutexLock lock(mutex_);
  Entry& entry = entries_.at(name);
  while (entry.next != Step::kDone && !closing.stop_requested()) {
    if (Now() < entry.due) {
      applied_.Wait(mutex_, closing, entry.due);
      continue;
    }
    if (entry.next == Step::kLoad && IsRemovalDue()) {  // Memory is freed before it is asked for.
      progressed_.Wait(mutex_, closing);
      continue;
    }

    const Entry begun = entry;
    Result<DatasetPtr> outcome;
    {
      const MutexUnlock unlock(mutex_);
      outcome = TakeStep(name, begun);
    }
    if (entry.generation != begun.generation || closing.stop_requested()) continue;
    if (!Record(name, entry, outcome.transform([](const auto&) {}))) continue;
    const MutexUnlock unlock(mutex_);
    listener_(name, outcome);
  }
  entry.has_thread = false;
  if (!entry.wanted) entries_.erase(name);
}

bool Reconciler::IsRemovalDue() const {
  return std::ranges::any_of(std::views::values(entries_), [](const Entry& entry) {
    return entry.next == Step::kRemove && entry.has_thread && !entry.error;
  });
}

Result<DatasetPtr> Reconciler::TakeStep(const std::string& name, const Entry& entry) {
  if (!entry.wanted) {
    RETURN_IF_ERROR(service_.names.RemoveDeclared(name));
    return nullptr;
  }

  // A name that has a version keeps it until the next one has been loaded.
  const Declaration& wanted = *entry.wanted;
  const bool only_the_name = entry.next == Step::kRegisterName;
  if (only_the_name && (wanted.lazy || service_.registry.Find(name))) return nullptr;

  ASSIGN_OR_RETURN(const DeviceId device, service_.node.devices.Resolve(wanted.device));

  // The load ends when its declaration is edited away, since nobody else could remove it.
  return Register(service_,
                  {.name = name,
                   .source = wanted.source,
                   .device = device,
                   .options = {.handle_kind = wanted.handle_kind,
                               .pinned = wanted.pinned,
                               .declared = true,
                               .priority = wanted.priority,
                               .cache_bytes = wanted.cache_bytes},
                   .lazy = wanted.lazy || only_the_name,
                   .ends_with_caller = true,
                   .may_borrow = true},
                  entry.cancellation.token());
}

// Moves the entry on to its next step or its next try. Returns whether to tell the listener.
bool Reconciler::Record(const std::string& name, Entry& entry, const Status& status) {
  progressed_.NotifyAll();
  if (status && entry.next == Step::kRegisterName) {
    entry.next = Step::kLoad;
    return false;
  }
  if (status) {
    entry.next = Step::kDone;
    entry.fulfilled = true;
    entry.serving = entry.wanted && !entry.wanted->lazy;
    entry.error.reset();
    return true;
  }
  const bool is_new = !entry.error || entry.error->reason != status.error().reason;
  entry.error = status.error();
  service_.registry.SetDeclarationError(name, status.error());
  entry.due = Now() + entry.pause;
  entry.pause = std::min(2 * entry.pause, kLongestPause);
  return is_new;
}

}  // namespace resident::server

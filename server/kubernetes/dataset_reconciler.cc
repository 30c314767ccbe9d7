#include "server/kubernetes/dataset_reconciler.h"

#include "server/loader/byte_source.h"
#include "server/telemetry/log.h"

namespace resident::server::kubernetes {
namespace {

constexpr Duration kFirstPause = std::chrono::seconds(1);
constexpr Duration kLongestPause = std::chrono::minutes(1);

// A text that changes whenever the record asks something else of a node.
std::string GoalOf(const Record& record) {
  return Cat(record.declared.revision, " ", record.loaded_revision, " ", record.content, " ",
             record.declared.declaration);
}

// Returns advice for a Dataset's author. The error's own advice is for a program that registers.
std::string RemedyFor(const Error& error) {
  if (error.Is(kSourceChanged)) return " For a Dataset, change spec.refresh.";
  return error.Is(kSourceDenied) ? " A Dataset takes credentials from spec.secretRef." : "";
}

bool IsResident(const TenantService& service, const HeldVersion& held) {
  return std::ranges::all_of(held.placements, [&](const Placement& placement) {
    return service.node.replicas.Has(*held.content, placement);
  });
}

}  // namespace

DatasetReconciler::Progress DatasetReconciler::Reconcile(const std::vector<Records::Entry>& records,
                                                         const Node& node) {
  Progress progress;
  std::map<std::string, Task> unwanted = std::exchange(tasks_, {});
  for (const Records::Entry& record : records) {
    if (!record->is_declared() || !record->declared.Considers(node) ||
        record->RankOf(cluster_.node) > record->declared.selected)
      continue;
    const TenantManager::ServiceRef service = tenants_.Find(record->tenant);
    if (!service) continue;  // The configuration file has yet to reach this node.
    // A tenant that has been removed and added again starts afresh.
    if (unwanted.contains(record.key) && !unwanted.at(record.key).service.expired())
      tasks_.insert(unwanted.extract(record.key));
    Task& task = tasks_[record.key];
    task.service = service;
    Advance(task, record, service);
    if (task.running.valid()) progress.loading.insert(record.key);
    if (task.error && !IsSourceError(*task.error)) progress.failed.insert(record.key);
  }
  for (const auto& [id, task] : unwanted) task.cancellation.Cancel();
  return progress;
}

void DatasetReconciler::Advance(Task& task, const Records::Entry& record,
                                const TenantManager::ServiceRef& service) {
  if (task.running.valid()) {
    if (!task.goal.starts_with(record->declared.revision)) task.cancellation.Cancel();
    if (task.running.wait_for(Duration()) != std::future_status::ready) return;
    Finish(task, record, task.running.get());
  }
  if (task.goal != GoalOf(*record)) {
    task.error.reset();
    task.pause = {};
    task.due = {};
  }
  if (task.held && task.held_goal == GoalOf(*record) && IsResident(*service, *task.held)) return;
  if (record->RankOf(cluster_.node) > record->declared.admitted) return;
  if (Now() < task.due) return cluster_.changes.WakeBy(task.due);
  Start(task, record, service);
}

void DatasetReconciler::Start(Task& task, const Records::Entry& record,
                              const TenantManager::ServiceRef& service) {
  task.goal = GoalOf(*record);
  task.cancellation = CancellationSource(closing_.token());
  std::promise<Outcome> outcome;
  std::future<Outcome> running = outcome.get_future();
  const Status started = threads_.Start([this, record, service, cancellation = task.cancellation,
                                         outcome = std::move(outcome)]() mutable {
    const auto link = cancellation.CancelWith(service->stopping.token());
    outcome.set_value(LoadDataset(cluster_, *service, *record, cancellation.token()));
    cluster_.NoteLocalChange();
  });
  if (!started) return Finish(task, record, Failure(started.error()));
  task.running = std::move(running);
}

// The previous version stays resident until the next one has been loaded.
void DatasetReconciler::Finish(Task& task, const Records::Entry& record, Outcome outcome) {
  task.due = Now() + kFirstPause;
  if (outcome && *outcome) {
    task.held = *std::move(outcome);
    task.held_goal = task.goal;
    task.error.reset();
    task.pause = {};
  } else if (!outcome && !task.cancellation.token().stop_requested() &&
             task.goal == GoalOf(*record)) {
    const Error& error = outcome.error();
    if (!task.error || task.error->reason != error.reason) {
      LogFailure("declaration_failed", Cat(Quote(record->name), " is not as declared: "), error,
                 {{"dataset", record->name}}, record->tenant);
    }
    RecordFailure(record, error);
    task.error = error;
    task.pause = std::clamp(2 * task.pause, kFirstPause, kLongestPause);
    task.due = Now() + task.pause;
  }
  cluster_.changes.WakeBy(task.due);
}

// A record has one node's failure, which only that node replaces. So many nodes that fail make few
// writes. If the write fails, the next failed try repeats it.
void DatasetReconciler::RecordFailure(const Records::Entry& record, const Error& error) {
  constexpr size_t kMaxMessageSize = 1024;
  std::ignore = cluster_.records.Update(record.key, [&](Record& latest) {
    const LoadFailure& old = latest.failure;
    const bool is_news =
        old.node.empty() || (old.node == cluster_.node && old.reason != error.reason);
    if (!is_news || latest.declared.revision != record->declared.revision) return;
    latest.failure = {cluster_.node, error.reason,
                      Printable(error.message, kMaxMessageSize) + RemedyFor(error)};
  });
}

}  // namespace resident::server::kubernetes

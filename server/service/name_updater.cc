#include "server/service/name_updater.h"

#include <algorithm>

namespace resident::server {

void NameUpdater::Restore(const Registration& registration) {
  registry_.Restore(registration);
  SwapRetention(registration.version->name);
}

void NameUpdater::SetDeclared(const Registry::DeclaredNames& names) {
  registry_.SetDeclared(names);

  // Any watcher may be a tenant's, which now sees more or less.
  for (const std::string& name : watchers_.names()) watchers_.Notify(name);
}

Result<DatasetPtr> NameUpdater::Put(const Registry::ChangeNumber& number,
                                    const Registry::Change& change) {
  if (!registry_.FindOrNull(change.name))
    MakeSpaceForMetadata(Registry::MetadataSize(change.sighting));
  const auto update = BeginUpdate(change.name);
  return registry_.Put(number, change);
}

Result<DatasetPtr> NameUpdater::Put(const Registry::Change& change) {
  return Put(registry_.BeginChange(change.name), change);
}

VersionPtr NameUpdater::AddEarlierVersion(const VersionPtr& version) {
  const KeyedMutex::Guard guard = changing_.Lock(version->name);
  return registry_.AddEarlierVersion(version);
}

Result<DatasetPtr> NameUpdater::ReplaceCopy(const std::string& name, const DatasetPtr& seen,
                                            const Registration* copy) {
  const auto update = BeginUpdate(name);
  const DatasetPtr now = registry_.FindOrNull(name);
  if (now && (!seen || now->version != seen->version || !now->options.copied)) {
    return Fail(kSuperseded, Quote(name), " keeps changing. Try again.");
  }
  if (copy) return registry_.PutCopy(*copy);
  if (now) RETURN_IF_ERROR(registry_.Remove(*now));
  return nullptr;
}

Status NameUpdater::Remove(const std::string& name) {
  const auto update = BeginUpdate(name);
  RETURN_IF_ERROR(registry_.CheckUndeclared(name));
  ASSIGN_OR_RETURN(const DatasetPtr dataset, registry_.Find(name));
  return registry_.Remove(*dataset);
}

Status NameUpdater::RemoveDeclared(const std::string& name) {
  const auto update = BeginUpdate(name);
  const DatasetPtr dataset = registry_.FindOrNull(name);
  return dataset && dataset->options.declared ? registry_.Remove(*dataset) : Status();
}

void NameUpdater::NoteLoaded(const Content& content, const Placement& placement) {
  if (placement.is_cache() || placement.is_spilled()) return;
  EditPinnedOn(content, [&](auto& places) { places.insert(ToStored(placement)); });
}

void NameUpdater::NoteEvicted(const Content& content, const Device* device, HandleKind kind) {
  const auto matches = [&](const StoredPlacement& place) {
    return (!device || place.first == device->id().text) &&
           (kind == HandleKind::kUnspecified || place.second == kind);
  };
  EditPinnedOn(content, [&](auto& places) { std::erase_if(places, matches); });
}

Owned<RetentionRef> NameUpdater::RetainForRequest(ContentPtr content) {
  return {node_.replicas.Retain(std::move(content), {.pinned = true, .is_request = true}),
          [this](RetentionRef retention) {
            const ContentPtr retained = retention.get();
            retention = {};
            if (!node_.replicas.IsInUse(*retained)) RemoveUnusedNamesLater(retained->id());
          }};
}

bool NameUpdater::RemoveUnusedNames(const std::string& content_id) {
  bool succeeded = true;
  for (const DatasetPtr& found : registry_.FindByContent(content_id)) {
    if (!found->is_transient()) continue;

    // A request retains a content before it gives it a name, so this check cannot miss one.
    const auto update = BeginUpdate(found->version->name);
    const DatasetPtr dataset = registry_.FindOrNull(found->version->name);
    if (!dataset || !dataset->is_transient()) continue;
    const Content& content = *dataset->version->content;
    if (node_.recovery.IsExpected(content) || node_.replicas.IsInUse(content)) continue;
    if (blobs_.cache().Contains(content_id)) continue;
    succeeded &= registry_.Remove(*dataset).has_value();
  }
  return succeeded;
}

void NameUpdater::RemoveUnusedNamesLater(const std::string& content_id) {
  const bool has_any =
      std::ranges::any_of(registry_.FindByContent(content_id), &Dataset::is_transient);
  const MutexLock lock(mutex_);
  if (has_any) queued_contents_.insert(content_id);
  if (queued_contents_.empty() || is_removing_) return;
  is_removing_ = background_.Start([this] { RemoveQueuedNames(); }).has_value();
}

void NameUpdater::MakeSpaceForMetadata(uint64_t bytes) {
  const auto lacks_space = [&] {
    return bytes <= metadata_.limit() && metadata_.used() + bytes > metadata_.limit();
  };
  const auto forget = [&](const std::string& content_id) {
    blobs_.cache().Remove(content_id);
    RemoveUnusedNames(content_id);
  };
  while (lacks_space()) {
    const std::optional<std::string> content_id = node_.replicas.EvictOldestAutomatic(tenant_.name);
    if (!content_id) break;
    forget(*content_id);
  }
  if (!lacks_space()) return;
  for (const std::string& content_id : blobs_.cache().List()) {
    const std::vector<DatasetPtr> named = registry_.FindByContent(content_id);
    if (named.empty() || !std::ranges::all_of(named, &Dataset::is_transient)) continue;
    if (node_.replicas.IsInUse(*named.front()->version->content)) continue;
    forget(content_id);
    if (!lacks_space()) return;
  }
}

// Locks the name until the result is destroyed, and then does what follows from a change to it.
Owned<KeyedMutex::Guard> NameUpdater::BeginUpdate(const std::string& name) {
  KeyedMutex::Guard guard = changing_.Lock(name);
  DatasetPtr before = registry_.FindOrNull(name);
  return {std::move(guard), [this, name, before = std::move(before)](KeyedMutex::Guard held) {
            if (registry_.FindOrNull(name) == before) return;
            const RetentionRef old = SwapRetention(name);  // Frees what no name wants, on return.
            held = {};
            watchers_.Notify(name);
            if (node_.coordinator) node_.coordinator->NoteLocalChange();
            blobs_.RemoveUnnamed();
            if (before && registry_.FindByContent(before->version->content->id()).empty()) {
              blobs_.cache().Remove(before->version->content->id());
            }
          }};
}

// Gives the name the retention that its dataset asks for now, and returns the one that it had.
RetentionRef NameUpdater::SwapRetention(const std::string& name) {
  RetentionRef retention;
  if (const DatasetPtr dataset = registry_.FindOrNull(name)) {
    const DatasetOptions& options = dataset->options;
    retention = node_.replicas.Retain(dataset->version->content,
                                      {options.pinned, options.priority, dataset->preloaded,
                                       options.cache_bytes, dataset->is_transient()});
  }
  const MutexLock lock(mutex_);
  std::swap(retentions_[name], retention);
  if (!retentions_[name].get()) retentions_.erase(name);
  return retention;
}

// If the store fails, the only loss is that the next start loads something more or less.
void NameUpdater::EditPinnedOn(const Content& content,
                               const std::function<void(std::set<StoredPlacement>&)>& edit) {
  for (const DatasetPtr& found : registry_.FindByContent(content.id())) {
    if (!found->is_reloaded_at_start()) continue;
    const KeyedMutex::Guard guard = changing_.Lock(found->version->name);
    const DatasetPtr dataset = registry_.FindOrNull(found->version->name);
    if (!dataset || dataset->version != found->version || !dataset->is_reloaded_at_start())
      continue;
    std::set<StoredPlacement> places = dataset->pinned_on;
    edit(places);
    std::ignore = registry_.SetPinnedOn(dataset, std::move(places));
  }
}

// A name that the store fails to remove does no harm, and is tried again with the next one.
void NameUpdater::RemoveQueuedNames() {
  std::set<std::string> failed;
  const MutexLock lock(mutex_);
  while (!queued_contents_.empty() && !node_.stopping.token().stop_requested()) {
    const std::string content_id = queued_contents_.extract(queued_contents_.begin()).value();
    const MutexUnlock unlock(mutex_);
    if (!RemoveUnusedNames(content_id)) failed.insert(content_id);
  }
  queued_contents_.merge(failed);
  is_removing_ = false;
}

}  // namespace resident::server

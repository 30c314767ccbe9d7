#include "server/registry/registry.h"

#include <algorithm>
#include <ranges>

#include "server/model/records.h"

namespace resident::server {

Result<DatasetPtr> Registry::Find(const std::string& name) const {
  const MutexLock lock(mutex_);
  if (const auto entry = entries_.find(name); entry != entries_.end()) return entry->second.dataset;
  if (const auto declared = declared_.find(name); declared != declared_.end()) {
    return Fail(kDatasetNotFound, Quote(name),
                " is declared, but has no version yet: ", declared->second.error);
  }
  const auto longer = entries_.lower_bound(name + "-");
  if (longer != entries_.end() && longer->first.starts_with(name + "-") &&
      longer->second.dataset->options.automatic) {
    return Fail(kDatasetNotFound, "no dataset is called ", Quote(name),
                ". What is opened by its path or built under a key has a longer name, such as ",
                Quote(longer->first), ". `resident ls` lists them.");
  }
  return Fail(kDatasetNotFound, "no dataset is called ", Quote(name),
              ". Register it, or see `resident ls` for the names there are.");
}

DatasetPtr Registry::FindOrNull(const std::string& name) const {
  const MutexLock lock(mutex_);
  const auto entry = entries_.find(name);
  return entry == entries_.end() ? nullptr : entry->second.dataset;
}

DatasetPtr Registry::After(const std::string& name) const {
  const MutexLock lock(mutex_);
  const auto entry = entries_.upper_bound(name);
  return entry == entries_.end() ? nullptr : entry->second.dataset;
}

std::vector<DatasetPtr> Registry::All() const {
  const MutexLock lock(mutex_);
  return entries_ | std::views::values | std::views::transform(&Entry::dataset) |
         std::ranges::to<std::vector>();
}

std::vector<DatasetPtr> Registry::FindByContent(const std::string& content_id) const {
  const MutexLock lock(mutex_);
  return FindIn(by_content_, content_id);
}

std::vector<DatasetPtr> Registry::FindByOrigin(const std::string& origin) const {
  if (origin.empty()) return {};
  const MutexLock lock(mutex_);
  return FindIn(by_origin_, origin);
}

void Registry::SetDeclared(const DeclaredNames& names) {
  const MutexLock lock(mutex_);
  declared_.clear();
  for (const auto& [name, tenants] : names) declared_[name].tenants = tenants;
}

void Registry::SetDeclarationError(const std::string& name, const Error& error) {
  const MutexLock lock(mutex_);
  const auto declared = declared_.find(name);
  if (declared != declared_.end()) declared->second.error = error.message;
}

bool Registry::IsSharedWith(const std::string& name, const std::string& tenant) const {
  const MutexLock lock(mutex_);
  const auto declared = declared_.find(name);
  return declared != declared_.end() && declared->second.tenants.contains(tenant);
}

std::set<std::string> Registry::TenantsOf(const std::string& name,
                                          const std::string& content_id) const {
  const MutexLock lock(mutex_);
  std::set<std::string> tenants;
  std::vector<std::string> names = {name};
  for (const DatasetPtr& dataset : FindIn(by_content_, content_id)) {
    names.push_back(dataset->version->name);
  }
  for (const std::string& each : names) {
    const auto declared = declared_.find(each);
    if (declared == declared_.end()) continue;
    tenants.insert(declared->second.tenants.begin(), declared->second.tenants.end());
  }
  return tenants;
}

DatasetPtr Registry::SharedAfter(const std::string& name, const std::string& tenant) const {
  const MutexLock lock(mutex_);
  for (auto next = declared_.upper_bound(name); next != declared_.end(); ++next) {
    if (!next->second.tenants.contains(tenant)) continue;
    const auto entry = entries_.find(next->first);
    if (entry == entries_.end()) continue;
    if (entry->second.dataset->options.declared) return entry->second.dataset;
  }
  return nullptr;
}

Status Registry::CheckUndeclared(const std::string& name) const {
  const MutexLock lock(mutex_);
  const auto entry = entries_.find(name);
  const bool was_declared = entry != entries_.end() && entry->second.dataset->options.declared;
  if (!was_declared && !declared_.contains(name)) return {};
  return Fail(kDatasetDeclared, Quote(name),
              " is declared in the server's configuration file. Change it there.");
}

Status Registry::CheckNotDurable(const std::string& name) const {
  const MutexLock lock(mutex_);
  const auto entry = entries_.find(name);
  if (entry == entries_.end() || !entry->second.dataset->options.durable) return {};
  return Fail(kDatasetDurable, Quote(name), " is durable data, of which this may be the only ",
              "copy. Use another name, or first `resident rm` it",
              declared_.contains(name) ? " while it is not declared." : ".");
}

void Registry::Restore(const Registration& registration) {
  Replace(registration.version->name, {std::make_shared<const Dataset>(registration),
                                       metadata_.ForceCharge(MetadataSize(registration.sighting))});
}

Registry::ChangeNumber Registry::BeginChange(const std::string& name) {
  const MutexLock lock(mutex_);
  return Begin(name, ++last_change_);
}

Registry::ChangeNumber Registry::BeginYieldingChange(const std::string& name) {
  const MutexLock lock(mutex_);
  return Begin(name, open_changes_[name].last_applied);
}

Result<DatasetPtr> Registry::Put(const ChangeNumber& number, const Change& change) {
  const auto& [name, content, sighting, options, placements, min_version] = change;
  DatasetPtr old = FindOrNull(name);
  const bool has_content = old && old->version->content == content;
  Dataset dataset = old ? *old : Dataset();
  dataset.sighting = sighting;

  if (!options.declared) RETURN_IF_ERROR(CheckUndeclared(name));
  if (!dataset.has_no_source()) RETURN_IF_ERROR(CheckNotDurable(name));
  if (!options.automatic && !TryApply(name, number.get())) {
    if (has_content && !options.declared) return old;
    return Fail(kSuperseded, Quote(name), " was registered again or removed during this load. ",
                "Register it once more if this is the source that you want.");
  }

  // Opening a path again does not undo the options that its automatic name was given since.
  if (!old || !options.automatic || old->has_no_source()) dataset.options = options;
  if (options.priority != 0) dataset.options.priority = options.priority;
  dataset.preloaded = options.declared ? placements : std::vector<Placement>();
  if (!has_content || !dataset.is_reloaded_at_start()) dataset.pinned_on.clear();
  for (const Placement& placement : placements) {
    if (dataset.is_reloaded_at_start()) dataset.pinned_on.insert(ToStored(placement));
  }
  if (!has_content || old->options.copied) {
    dataset.made = std::max({StampNow(), dataset.made + 1, store_.LastRemoval(name) + 1});
  }
  SetVersion(dataset, {name, min_version, content});
  return Commit(old, std::move(dataset));
}

Result<DatasetPtr> Registry::PutCopy(const Registration& copy) {
  RETURN_IF_ERROR(CheckUndeclared(copy.version->name));
  const DatasetPtr old = FindOrNull(copy.version->name);
  Dataset dataset = old ? *old : Dataset();
  dataset.sighting = copy.sighting;
  dataset.options = copy.options;
  dataset.made = copy.made;
  SetVersion(dataset, *copy.version);
  return Commit(old, std::move(dataset));
}

Status Registry::SetPinnedOn(const DatasetPtr& old, std::set<StoredPlacement> placements) {
  Dataset dataset = *old;
  dataset.pinned_on = std::move(placements);
  RETURN_IF_ERROR(Commit(old, std::move(dataset)));
  return {};
}

Status Registry::Remove(const Dataset& dataset) {
  const std::string& name = dataset.version->name;
  const bool is_copy = dataset.options.copied;
  RETURN_IF_ERROR(store_.Remove(name, is_copy ? 0 : std::max(StampNow(), dataset.made)));
  if (!dataset.options.automatic && !is_copy) TryApply(name, BeginChange(name).get());
  Replace(name, {});
  return {};
}

VersionPtr Registry::AddEarlierVersion(const VersionPtr& version) {
  const DatasetPtr old = FindOrNull(version->name);
  if (!old) return version;
  for (const auto& weak : old->earlier) {
    VersionPtr known = weak.lock();
    if (known && known->number == version->number && known->content == version->content) {
      return known;
    }
  }
  const auto dataset = std::make_shared<Dataset>(*old);
  std::erase_if(dataset->earlier, [](const auto& earlier) { return earlier.expired(); });
  dataset->earlier.push_back(version);
  Replace(version->name, {dataset, metadata_.ForceCharge(MetadataSize(dataset->sighting))});
  return version;
}

uint64_t Registry::MetadataSize(const Sighting& sighting) {
  constexpr uint64_t kFixedSize = 1024;  // The name, and its entries in this and other tables.
  return kFixedSize + EncodeSighting(sighting).size() + sighting.source.location.typed.size();
}

Registry::ChangeNumber Registry::Begin(const std::string& name, uint64_t number) {
  ++open_changes_[name].count;
  return {number, [this, name](uint64_t) {
            const MutexLock lock(mutex_);
            if (--open_changes_.at(name).count == 0) open_changes_.erase(name);
          }};
}

// Returns false if a change with a later number has been applied.
bool Registry::TryApply(const std::string& name, uint64_t number) {
  const MutexLock lock(mutex_);
  uint64_t& last_applied = open_changes_.at(name).last_applied;
  last_applied = std::max(last_applied, number);
  return last_applied == number;
}

// Gives the dataset that content, if it has another. The version gets the wanted number, or the
// next unused one if that is higher.
void Registry::SetVersion(Dataset& dataset, const Version& wanted) {
  if (dataset.version && dataset.version->content == wanted.content) return;
  std::erase_if(dataset.earlier, [](const auto& version) { return version.expired(); });
  if (dataset.version) dataset.earlier.insert(dataset.earlier.begin(), dataset.version);
  const uint64_t number = std::max(wanted.number, store_.LastVersion(wanted.name) + 1);
  dataset.version = std::make_shared<Version>(wanted.name, number, wanted.content);
}

// Stores a dataset and makes it visible, unless it equals the old one.
Result<DatasetPtr> Registry::Commit(const DatasetPtr& old, Dataset dataset) {
  if (old && static_cast<const Registration&>(*old) == dataset &&
      old->preloaded == dataset.preloaded) {
    return old;
  }
  const uint64_t size = MetadataSize(dataset.sighting);
  const bool grows = !old || size > MetadataSize(old->sighting);
  std::optional<Quota::Charge> charge =
      grows ? metadata_.TryCharge(size) : metadata_.ForceCharge(size);
  if (!charge) return MetadataLimitReached(metadata_, size);

  RETURN_IF_ERROR(store_.Put(dataset));
  auto current = std::make_shared<const Dataset>(std::move(dataset));
  Replace(current->version->name, {current, *std::move(charge)});
  return current;
}

// An entry without a dataset removes the name.
void Registry::Replace(const std::string& name, Entry entry) {
  const DatasetPtr added = entry.dataset;
  const MutexLock lock(mutex_);
  std::swap(entries_[name], entry);
  if (const DatasetPtr& old = entry.dataset) {
    by_content_.erase({old->version->content->id(), name});
    by_origin_.erase({OriginOf(old->sighting), name});
  }
  if (!added) return void(entries_.erase(name));
  by_content_.emplace(added->version->content->id(), name);
  if (std::string origin = OriginOf(added->sighting); !origin.empty()) {
    by_origin_.emplace(std::move(origin), name);
  }
}

std::vector<DatasetPtr> Registry::FindIn(const NameIndex& index, const std::string& key) const {
  std::vector<DatasetPtr> found;
  for (auto at = index.lower_bound({key, ""}); at != index.end() && at->first == key; ++at) {
    found.push_back(entries_.at(at->second).dataset);
  }
  return found;
}

Failure MetadataLimitReached(const Quota& metadata, uint64_t wanted) {
  return Fail(kTooManyRequests, "the names, tensor lists and metadata of the datasets take ",
              ByteSize(metadata.used()), " of a limit of ", ByteSize(metadata.limit()),
              " (max_metadata), and ", ByteSize(wanted), " more do not fit. Remove some datasets.");
}

}  // namespace resident::server

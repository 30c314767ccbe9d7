#include "server/catalog/registry.h"

#include <algorithm>
#include <ranges>

namespace resident::server {

Result<std::shared_ptr<const Version>> Dataset::VersionNumbered(uint64_t number) const {
  if (number == 0 || number == version->number) return version;
  for (const auto& weak : earlier) {
    if (auto old = weak.lock(); old && old->number == number && !old->content->is_forgotten())
      return old;
  }
  return Fail(kVersionNotFound, Quote(version->name), " has no version ", number,
              ". The current one is ", version->number,
              ", and earlier ones go with their last reader.");
}

void Registry::Restore(const Registration& registration) {
  Entry entry = NewEntry({registration});
  Exchange(registration.version->name, entry);
}

Registry::Turn Registry::LatestTurn(const std::string& name) {
  const std::scoped_lock changing(change_mutex_);
  return changed_in_[name];
}

void Registry::Reserve(Audiences names) {
  std::unique_lock lock(mutex_);
  reserved_ = std::move(names);
  excuses_.clear();
  const auto subscribers = subscribers_;  // Any of them may now see more, or less.
  lock.unlock();
  for (const auto& subscriber : subscribers) subscriber.second();
}

void Registry::Excuse(const std::string& name, const Error& error) {
  const std::scoped_lock lock(mutex_);
  excuses_[name] = error.message;
}

bool Registry::IsSharedWith(const std::string& name, const std::string& tenant) const {
  const std::scoped_lock lock(mutex_);
  const auto audience = reserved_.find(name);
  return audience != reserved_.end() && audience->second.contains(tenant);
}

std::shared_ptr<const Dataset> Registry::SharedAfter(const std::string& name,
                                                     const std::string& tenant) const {
  const std::scoped_lock lock(mutex_);
  for (auto next = reserved_.upper_bound(name); next != reserved_.end(); ++next) {
    const auto entry = next->second.contains(tenant) ? entries_.find(next->first) : entries_.end();
    if (entry != entries_.end() && entry->second.dataset->options.declared) {
      return entry->second.dataset;
    }
  }
  return nullptr;
}

Status Registry::CheckUndeclared(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.find(name);
  const bool declared = entry != entries_.end() && entry->second.dataset->options.declared;
  if (!declared && !reserved_.contains(name)) return {};
  return Fail(kDatasetDeclared, Quote(name),
              " is declared in the server's configuration file. Change it there.");
}

Status Registry::CheckNotDurable(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.find(name);
  if (entry == entries_.end() || !entry->second.dataset->options.durable) return {};
  return Fail(kDatasetDurable, Quote(name), " is durable data, of which this may be the only ",
              "copy. Use another name, or first `resident rm` it",
              reserved_.contains(name) ? " while it is not declared." : ".");
}

Result<std::shared_ptr<const Dataset>> Registry::Put(Turn turn, const std::string& name,
                                                     std::shared_ptr<Content> content,
                                                     const Sighting& sighting,
                                                     DatasetOptions options,
                                                     const std::vector<Placement>& preloaded) {
  Entry entry;  // Ends up as the old one, whose replicas are freed once the lock is gone.
  const std::scoped_lock changing(change_mutex_);
  std::shared_ptr<const Dataset> old = Find(name).value_or(nullptr);
  Dataset dataset = old ? *old : Dataset();
  dataset.sighting = sighting;
  dataset.preloaded = preloaded;
  if (!options.declared) RETURN_IF_ERROR(CheckUndeclared(name));
  if (!dataset.has_no_source()) RETURN_IF_ERROR(CheckNotDurable(name));
  if (!options.automatic) {
    Turn& latest = changed_in_[name];
    if (turn < latest) {
      if (old && old->version->content == content && !options.declared) return old;
      return Fail(kSuperseded, Quote(name), " was registered again or removed during this load. ",
                  "Register it once more if this is the source that you want.");
    }
    latest = turn;
  }
  if (!old || !options.automatic || old->has_no_source()) dataset.options = options;
  if (options.priority != 0) dataset.options.priority = options.priority;
  if (!old || old->version->content != content || old->options.copied) {
    const Stamp removed = store_.LastRemoval(name);
    dataset.made = std::max({StampNow(), dataset.made + 1, removed + 1});
  }
  RETURN_IF_ERROR(Advance(dataset, {name, 0, std::move(content)}));
  return Commit(old, std::move(dataset), entry);
}

Result<std::shared_ptr<const Dataset>> Registry::PutCopy(const Registration& copy,
                                                         const Dataset* seen) {
  const std::string& name = copy.version->name;
  Entry entry;  // As in Put.
  const std::scoped_lock changing(change_mutex_);
  const std::shared_ptr<const Dataset> old = Find(name).value_or(nullptr);
  if (old && (!seen || old->version != seen->version || !old->options.copied)) {
    return Fail(kSuperseded, Quote(name), " keeps changing. Try again.");
  }
  RETURN_IF_ERROR(CheckUndeclared(name));
  Dataset dataset = old ? *old : Dataset();
  dataset.sighting = copy.sighting;
  dataset.options = copy.options;
  dataset.made = copy.made;
  RETURN_IF_ERROR(Advance(dataset, *copy.version));
  return Commit(old, std::move(dataset), entry);
}

Status Registry::Remove(const std::string& name,
                        const std::function<Status(const Dataset&)>& check) {
  Entry entry;  // As in Put.
  const std::scoped_lock changing(change_mutex_);
  ASSIGN_OR_RETURN(const std::shared_ptr<const Dataset> dataset, Find(name));
  RETURN_IF_ERROR(check(*dataset));
  RETURN_IF_ERROR(
      store_.Remove(name, dataset->options.copied ? 0 : std::max(StampNow(), dataset->made)));
  if (!dataset->options.automatic && !dataset->options.copied) changed_in_[name] = Begin();
  Exchange(name, entry);
  vault_.RemoveUnnamed();
  return {};
}

Result<std::shared_ptr<const Dataset>> Registry::Find(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.find(name);
  if (entry != entries_.end()) return entry->second.dataset;
  if (reserved_.contains(name)) {
    const auto excuse = excuses_.find(name);
    return Fail(kDatasetNotFound, Quote(name), " is declared, but has no version yet: ",
                excuse == excuses_.end() ? "its source is being opened." : excuse->second);
  }
  const auto keyed = entries_.lower_bound(name + "-");
  if (keyed != entries_.end() && keyed->first.starts_with(name + "-") &&
      keyed->second.dataset->options.automatic) {
    return Fail(kDatasetNotFound, "no dataset is called ", Quote(name),
                ". What is opened by its path or built under a key has a longer name, such as ",
                Quote(keyed->first), ". `resident ls` lists them.");
  }
  return Fail(kDatasetNotFound, "no dataset is called ", Quote(name),
              ". Register it, or see `resident ls` for the names there are.");
}

std::shared_ptr<Content> Registry::FindContent(const std::string& id) const {
  for (const auto& dataset : All()) {
    if (dataset->version->content->id() == id) return dataset->version->content;
  }
  return nullptr;
}

std::shared_ptr<const Version> Registry::Recall(const Receipt& receipt) {
  const auto is_it = [&](const std::shared_ptr<const Version>& version) {
    return version && version->number == receipt.version &&
           version->content->id() == receipt.content;
  };
  if (const auto named = Find(receipt.name); named && is_it((*named)->version)) {
    return (*named)->version;
  }
  auto version =
      std::make_shared<const Version>(receipt.name, receipt.version, ContentFor(receipt));
  Entry entry;  // As in Put.
  const std::scoped_lock changing(change_mutex_);
  const auto named = Find(receipt.name);
  if (!named) return version;
  for (const auto& weak : (*named)->earlier) {
    if (auto known = weak.lock(); is_it(known) && known->content == version->content) return known;
  }
  Dataset dataset = **named;
  std::erase_if(dataset.earlier, [](const auto& earlier) { return earlier.expired(); });
  dataset.earlier.push_back(version);
  entry = NewEntry(std::move(dataset));
  Exchange(receipt.name, entry);
  return version;
}

Registry::Subscription Registry::Subscribe(const std::string& name,
                                           std::function<void()> on_change) {
  const std::scoped_lock lock(mutex_);
  return {subscribers_.emplace(name, std::move(on_change)), [this](auto subscriber) {
            const std::scoped_lock leaving(mutex_);
            subscribers_.erase(subscriber);
          }};
}

std::set<std::string> Registry::SubscribedNames() const {
  const std::scoped_lock lock(mutex_);
  return subscribers_ | std::views::keys | std::ranges::to<std::set>();
}

std::shared_ptr<const Dataset> Registry::After(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.upper_bound(name);
  return entry == entries_.end() ? nullptr : entry->second.dataset;
}

std::vector<std::shared_ptr<const Dataset>> Registry::All() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<const Dataset>> all;
  all.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) all.push_back(entry.dataset);
  return all;
}

std::shared_ptr<Content> Registry::ContentFor(const Receipt& receipt) const {
  if (std::shared_ptr<Content> held = replicas_.ContentOf(receipt.replica)) return held;
  if (std::shared_ptr<Content> named = FindContent(receipt.content)) return named;
  return std::make_shared<Content>(receipt.content, Layout{.size = receipt.size});
}

// Gives the dataset that content, if it has another, with that number or else the next unused one.
Status Registry::Advance(Dataset& dataset, const Version& next) {
  if (dataset.version && dataset.version->content == next.content) return {};
  const uint64_t last = store_.LastVersion(next.name);
  std::erase_if(dataset.earlier, [](const auto& version) { return version.expired(); });
  if (dataset.version) dataset.earlier.insert(dataset.earlier.begin(), dataset.version);
  dataset.version =
      std::make_shared<Version>(next.name, std::max(next.number, last + 1), next.content);
  return {};
}

// Stores a change and makes it visible. `entry` gets the one that it replaces.
Result<std::shared_ptr<const Dataset>> Registry::Commit(const std::shared_ptr<const Dataset>& old,
                                                        Dataset dataset, Entry& entry) {
  if (old && static_cast<const Registration&>(*old) == dataset &&
      old->preloaded == dataset.preloaded) {
    return old;
  }
  RETURN_IF_ERROR(store_.Put(dataset));
  entry = NewEntry(std::move(dataset));
  std::shared_ptr<const Dataset> current = entry.dataset;
  Exchange(current->version->name, entry);
  vault_.RemoveUnnamed();
  return current;
}

Registry::Entry Registry::NewEntry(Dataset dataset) {
  Replicas::Claim claim = replicas_.NewClaim(dataset.version->content,
                                             {dataset.options.pinned, dataset.options.priority,
                                              dataset.preloaded, dataset.options.cache_bytes});
  return {std::make_shared<const Dataset>(std::move(dataset)), std::move(claim)};
}

void Registry::Exchange(const std::string& name, Entry& entry) {
  std::unique_lock lock(mutex_);
  std::swap(entries_[name], entry);
  if (!entries_[name].dataset) entries_.erase(name);
  const auto [first, last] = subscribers_.equal_range(name);
  const std::vector<std::pair<std::string, std::function<void()>>> subscribers(first, last);
  lock.unlock();
  for (const auto& subscriber : subscribers) subscriber.second();
}

}  // namespace resident::server

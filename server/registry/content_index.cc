#include "server/registry/content_index.h"

#include <algorithm>

#include "common/id.h"
#include "server/registry/registry.h"

namespace resident::server {
namespace {

// Copies of a file can hold the same content. The index remembers only the latest few.
constexpr size_t kMaxKeysOfAContent = 64;

// Equal for the same files by any path, whatever they hold.
std::string KeyOf(const Sighting& sighting) {
  std::string key = sighting.source.Interpretation();
  for (const FileIdentity& file : sighting.files) key += Cat(" ", file.place);
  return Fingerprint(key);
}

}  // namespace

// No content may lose its last reference under this mutex, since its destructor takes it.
struct ContentIndex::Tables {
  struct Entry {
    const Content* address;
    std::weak_ptr<Content> content;
    std::vector<std::string> keys;
  };
  struct LastSeen {
    std::string content_id;
    std::vector<FileIdentity> files;
    bool settled;
  };

  void ForgetKey(const std::string& key, const std::string& content_id) REQUIRES(mutex) {
    const auto seen = by_files.find(key);
    if (seen != by_files.end() && seen->second.content_id == content_id) by_files.erase(seen);
  }

  void Remove(const std::string& id, const Content* address) {
    const MutexLock lock(mutex);
    const auto entry = by_id.find(id);
    if (entry == by_id.end() || entry->second.address != address) return;
    for (const std::string& key : entry->second.keys) ForgetKey(key, id);
    by_id.erase(entry);
  }

  Mutex mutex;
  std::map<std::string, Entry> by_id GUARDED_BY(mutex);
  std::map<std::string, LastSeen> by_files GUARDED_BY(mutex);
};

ContentIndex::ContentIndex(Loader& loader, Quota& metadata)
    : loader_(loader), metadata_(metadata), tables_(std::make_shared<Tables>()) {}

Result<ContentPtr> ContentIndex::Create(std::string id, Layout layout) {
  const uint64_t size = MetadataSize(layout);
  std::optional<Quota::Charge> charge = metadata_.TryCharge(size);
  if (!charge) return MetadataLimitReached(metadata_, size);
  auto content = std::make_shared<Content>(std::move(id), std::move(layout));
  Add(content, *std::move(charge));
  return content;
}

void ContentIndex::Restore(const ContentPtr& content) {
  if (Find(content->id()) == content) return;
  Add(content, metadata_.ForceCharge(MetadataSize(content->layout())));
}

ContentPtr ContentIndex::Find(const std::string& id) const {
  const MutexLock lock(tables_->mutex);
  const auto entry = tables_->by_id.find(id);
  return entry == tables_->by_id.end() ? nullptr : entry->second.content.lock();
}

Result<ContentIndex::Recognized> ContentIndex::Recognize(const OpenedSource& source,
                                                         ContentPtr previous,
                                                         const RequestContext& context,
                                                         const CancellationToken& scan) {
  // Callers with the same files take turns, so that they agree on a new content.
  ASSIGN_OR_RETURN(const KeyedMutex::Guard key,
                   recognizing_.Lock(KeyOf(source.Sight()), context.cancellation));
  Recognized found{.sighting = source.Sight()};
  RETURN_IF_ERROR(source.CheckUnchanged());

  const Candidate recalled = Recall(key.get());
  if (previous == recalled.content) previous = nullptr;
  for (const Candidate& candidate : {recalled, Candidate{std::move(previous)}}) {
    if (!candidate.content || found.content) continue;
    ASSIGN_OR_RETURN(const bool holds,
                     Holds(source, found.sighting, candidate, {context.urgency, scan}));
    if (holds) found.content = candidate.content;
  }
  if (!found.content) {
    ASSIGN_OR_RETURN(found.content, Create(RandomToken(), source.layout()));
  }
  Remember(found.sighting, found.content);
  return found;
}

void ContentIndex::Remember(const Sighting& sighting, const ContentPtr& content) {
  const std::string key = KeyOf(sighting);
  const MutexLock lock(tables_->mutex);
  const auto entry = tables_->by_id.find(content->id());
  if (entry == tables_->by_id.end()) return;
  tables_->by_files[key] = {content->id(), sighting.files, sighting.settled};

  std::vector<std::string>& keys = entry->second.keys;
  if (!std::ranges::contains(keys, key)) keys.push_back(key);
  if (keys.size() <= kMaxKeysOfAContent) return;
  tables_->ForgetKey(keys.front(), content->id());
  keys.erase(keys.begin());
}

void ContentIndex::Distrust(const Sighting& sighting) {
  const MutexLock lock(tables_->mutex);
  const auto seen = tables_->by_files.find(KeyOf(sighting));
  if (seen != tables_->by_files.end()) seen->second.settled = false;
}

uint64_t ContentIndex::MetadataSize(const Layout& layout) {
  uint64_t size = sizeof(Content);
  for (const Tensor& tensor : layout.tensors) {
    size += sizeof(Tensor) + tensor.name.size() + tensor.dtype.size() +
            (sizeof(int64_t) * (tensor.shape.size() + tensor.strides.size()));
  }
  for (const auto& [key, value] : layout.metadata) {
    size += sizeof(Metadata::value_type) + key.size() + value.size();
  }
  return size;
}

void ContentIndex::Add(const ContentPtr& content, Quota::Charge charge) {
  const auto unlist = [tables = tables_, id = content->id(), address = content.get()](auto) {
    tables->Remove(id, address);
  };
  content->Attach(std::make_shared<Owned<Quota::Charge>>(std::move(charge), unlist));
  const MutexLock lock(tables_->mutex);
  Tables::Entry& entry = tables_->by_id[content->id()];
  entry.address = content.get();
  entry.content = content;
}

ContentIndex::Candidate ContentIndex::Recall(const std::string& key) const {
  const MutexLock lock(tables_->mutex);
  const auto seen = tables_->by_files.find(key);
  if (seen == tables_->by_files.end()) return {};
  const auto& [content_id, files, settled] = seen->second;
  return {tables_->by_id.at(content_id).content.lock(), files, settled};
}

Result<bool> ContentIndex::Holds(const OpenedSource& source, const Sighting& sighting,
                                 const Candidate& candidate, const RequestContext& context) {
  const bool same_identity = sighting.files == candidate.files;
  if (same_identity && candidate.settled) return true;

  Content& content = *candidate.content;
  if (source.layout() != content.layout()) return false;
  if (!same_identity && !content.digest()) return false;
  const Result<Digest> digest = loader_.Scan(source, content.digest(), context);
  if (digest) return content.ConfirmDigest(*digest);
  if (!digest.error().Is(kSourceChanged)) return Failure(digest.error());

  // The bytes differ from the content's. That is an error only if the files changed under the scan.
  return source.CheckUnchanged().transform([] { return false; });
}

}  // namespace resident::server

#include "server/store/disk_cache.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <ranges>

#include "server/model/names.h"
#include "server/sources/local.h"
#include "server/store/blob_file.h"
#include "server/store/schema.h"

namespace resident::server {
namespace {

namespace fs = std::filesystem;

// The cache leaves a tenth of its file system free. A kubelet evicts pods below that.
constexpr uint64_t kSparedDiskFraction = 10;

// Each use sets a cached file's time, which a load that is reading it must not take for a change.
// The digest vouches for its bytes.
class ImmutableFile final : public File {
 public:
  explicit ImmutableFile(FilePtr file) : File(file->path(), file->size()), file_(std::move(file)) {}

  Status Read(uint64_t offset, std::span<std::byte> bytes) const override {
    return file_->Read(offset, bytes);
  }
  Stream OpenStream(uint64_t end, Reading reading) const override {
    return file_->OpenStream(end, reading);
  }
  bool IsCached(uint64_t offset) const override { return file_->IsCached(offset); }

 private:
  const FilePtr file_;
};

uint64_t ExcessOver(const Quota& quota, uint64_t more) {
  const uint64_t wanted = quota.used() + more;
  return wanted - std::min(wanted, quota.limit());
}

// Evicts files until `shortfall` gives zero, and returns whether it does. It evicts nothing unless
// the cache's files are enough.
bool EvictUntilNoShortfall(DiskCache& cache, const DiskCache::Options& options,
                           const std::function<uint64_t()>& shortfall) {
  while (const uint64_t missing = shortfall()) {
    if (missing > cache.bytes()) return false;
    const std::optional<std::string> evicted = cache.EvictOldest();
    if (!evicted) return false;
    options.on_evicted(*evicted);
  }
  return true;
}

}  // namespace

void DiskCache::Restore(const std::function<bool(const std::string&)>& has_name) {
  for (const char* extension : {kUnfinishedCachedFile, kCachedFile}) {
    const auto files = ListBlobs(state_directory_, extension);
    if (!files) continue;
    for (const auto& [id, size] : *files) {
      const std::string path = BlobPath(state_directory_, id, extension);
      if (!path.ends_with(kCachedFile) || !has_name(id) || limit().limit() == 0) {
        unlink(path.c_str());
        continue;
      }
      std::error_code counts_as_oldest;
      Entry entry{.last_used = fs::last_write_time(path, counts_as_oldest)};
      for (Quota* quota : {&tenant_quota_, &options_.limit, &own_}) {
        entry.charges.push_back(quota->ForceCharge(size));
      }
      const MutexLock lock(mutex_);
      entries_[id] = std::move(entry);
    }
  }
  while (ExcessOver(limit(), 0) + ExcessOver(tenant_quota_, 0) > 0 && EvictOldest()) {
  }
}

bool DiskCache::Contains(const std::string& content_id) const {
  const MutexLock lock(mutex_);
  const auto entry = entries_.find(content_id);
  return entry != entries_.end() && !entry->second.writing;
}

FilePtr DiskCache::Open(const Content& content) {
  const fs::file_time_type now = fs::file_time_type::clock::now();
  {
    const MutexLock lock(mutex_);
    const auto entry = entries_.find(content.id());
    if (entry == entries_.end() || entry->second.writing) return nullptr;
    entry->second.last_used = now;
  }

  const std::string path = BlobPath(state_directory_, content.id(), kCachedFile);
  std::error_code keeps_its_time;
  fs::last_write_time(path, now, keeps_its_time);
  const Result<FilePtr> file = OpenLocalFile(path);
  if (file) return std::make_shared<ImmutableFile>(*file);
  if (file.error().Is(kSourceNotFound)) Remove(content.id());
  return nullptr;
}

Status DiskCache::Add(Content& content, const DeviceBuffer::Reader& read) {
  const std::string& id = content.id();
  if (!CheckName(id) || Contains(id)) return {};  // Another node may have chosen the id.
  std::optional<Entry> entry = Reserve(content.layout().size);
  if (!entry) return {};
  const CancellationToken token = entry->writing.emplace().token();
  {
    const MutexLock lock(mutex_);
    entries_[id] = *std::move(entry);
  }
  Status written = Write(content, read, token);

  const std::string unfinished = BlobPath(state_directory_, id, kUnfinishedCachedFile);
  const std::string path = BlobPath(state_directory_, id, kCachedFile);
  const KeyedMutex::Guard busy = busy_files_.Lock(id);
  if (written) written = CheckNotCancelled(token);
  if (written && std::rename(unfinished.c_str(), path.c_str()) != 0) {
    written = Fail(kStateFailed, ErrnoText());
  }
  if (!written) unlink(unfinished.c_str());
  const MutexLock lock(mutex_);
  entries_.at(id).writing.reset();
  if (!written) entries_.erase(id);
  return written;
}

void DiskCache::Remove(const std::string& content_id) {
  if (const MutexLock lock(mutex_); !entries_.contains(content_id)) return;
  const KeyedMutex::Guard busy = busy_files_.Lock(content_id);
  const MutexLock lock(mutex_);
  const auto entry = entries_.find(content_id);
  if (entry == entries_.end()) return;
  if (entry->second.writing) return entry->second.writing->Cancel();
  const auto removed = entries_.extract(entry);
  const MutexUnlock unlock(mutex_);
  unlink(BlobPath(state_directory_, content_id, kCachedFile).c_str());
}

std::vector<std::string> DiskCache::List() const {
  std::multimap<fs::file_time_type, std::string> by_use;
  const MutexLock lock(mutex_);
  for (const auto& [id, entry] : entries_) {
    if (!entry.writing) by_use.emplace(entry.last_used, id);
  }
  return by_use | std::views::values | std::ranges::to<std::vector>();
}

std::optional<std::string> DiskCache::EvictOldest() {
  const std::vector<std::string> ids = List();
  if (ids.empty()) return std::nullopt;
  Remove(ids.front());
  return ids.front();
}

std::optional<Quota::Charge> DiskCache::ChargeDurable(uint64_t size) {
  EvictUntilNoShortfall(*this, options_, [&] { return ExcessOver(tenant_quota_, size); });
  return tenant_quota_.TryCharge(size);
}

std::optional<DiskCache::Entry> DiskCache::Reserve(uint64_t size) {
  if (!EvictUntilNoShortfall(*this, options_, [&] { return Shortfall(size); })) return std::nullopt;
  Entry entry{.last_used = fs::file_time_type::clock::now()};
  for (Quota* quota : {&tenant_quota_, &options_.limit, &own_}) {
    std::optional<Quota::Charge> charge = quota->TryCharge(size);
    if (!charge) return std::nullopt;
    entry.charges.push_back(*std::move(charge));
  }
  return entry;
}

uint64_t DiskCache::Shortfall(uint64_t size) const {
  std::error_code error;
  const fs::space_info disk = fs::space(state_directory_, error);
  const uint64_t wanted = error ? 0 : size + (disk.capacity / kSparedDiskFraction);
  return std::max({ExcessOver(limit(), size), ExcessOver(tenant_quota_, size),
                   wanted - std::min<uint64_t>(wanted, disk.available)});
}

Status DiskCache::Write(Content& content, const DeviceBuffer::Reader& read,
                        const CancellationToken& token) {
  const auto read_until_removed = [&](uint64_t offset, std::span<std::byte> bytes) {
    return CheckNotCancelled(token).and_then([&] { return read(offset, bytes); });
  };
  const std::string path = BlobPath(state_directory_, content.id(), kUnfinishedCachedFile);
  unlink(path.c_str());
  ASSIGN_OR_RETURN(const Digest digest,
                   WriteBlobFile(path, content.layout().size, read_until_removed));
  if (content.ConfirmDigest(digest)) return {};
  return Fail(kSourceChanged, "its replica is damaged. Run `resident verify`.");
}

}  // namespace resident::server

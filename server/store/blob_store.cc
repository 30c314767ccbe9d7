#include "server/store/blob_store.h"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "server/sources/local.h"
#include "server/store/blob_file.h"
#include "server/store/schema.h"

namespace resident::server {
namespace {

Failure CannotKeep(const std::string& path, const std::string& cause = ErrnoText()) {
  return Fail(kStateFailed, "cannot keep the dataset in ", Quote(path), ": ", cause,
              ". Make room there, or do without durable.");
}

uint64_t StateQuotaOf(const Tenant& tenant, const std::string& directory) {
  if (tenant.state_quota) return *tenant.state_quota;
  struct statfs system{};
  const bool has_size = statfs(directory.c_str(), &system) == 0 && system.f_blocks > 0;
  return has_size && !tenant.is_operator() ? system.f_blocks * system.f_frsize / 2 : UINT64_MAX;
}

}  // namespace

BlobStore::BlobStore(MetadataStore& store, const Tenant& tenant, std::string state_directory,
                     bool chosen, DiskCache::Options cache)
    : store_(store),
      state_directory_(std::move(state_directory)),
      chosen_(chosen),
      quota_(StateQuotaOf(tenant, state_directory_)),
      cache_(state_directory_, quota_, std::move(cache)) {
  if (const auto files = ListBlobs(state_directory_, kDurableFile)) {
    for (const auto& [id, size] : *files) Charge(id, quota_.ForceCharge(size));
  }
}

Status BlobStore::CheckDurable() const {
  const auto refuse = [this](std::string_view why) {
    return Fail(kStateNotDurable, "the server cannot keep durable data: its state directory ",
                Quote(state_directory_), why,
                ". Run residentd with a --state-dir on a disk, or do without durable.");
  };
  if (!chosen_) return refuse(" is the default one, which is temporary");
  struct statfs system{};
  if (statfs(state_directory_.c_str(), &system) != 0) return CannotKeep(state_directory_);
  if (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC) return refuse(" is in memory");
  return {};
}

Result<Owned<std::string>> BlobStore::Write(Content& content, const DeviceBuffer& memory) {
  auto unlock = [this, guard = busy_files_.Lock(content.id())](const std::string&) mutable {
    guard = {};
    RemoveUnnamed();
  };
  Owned<std::string> file(content.id(), std::move(unlock));
  const uint64_t size = content.layout().size;
  std::optional<Quota::Charge> charge = cache_.ChargeDurable(size);
  if (!charge) {
    return Fail(kStateFailed, "cannot keep ", ByteSize(size),
                " more of durable data: ", ByteSize(stored_bytes()),
                " is stored, and the tenant's state_quota is ", ByteSize(quota()),
                ". A replacement needs space for both versions. ",
                "Remove a durable dataset, or have the operator raise state_quota.");
  }
  RETURN_IF_ERROR(store_.AddContent(content));
  Charge(content.id(), *std::move(charge));
  ASSIGN_OR_RETURN(const DeviceBuffer::Reader read, memory.OpenReader());
  const std::string path = BlobPath(state_directory_, content.id(), kDurableFile);
  const Result<Digest> digest = WriteBlobFile(path, size, read);
  if (!digest && digest.error().Is(kStateFailed)) return CannotKeep(path, digest.error().message);
  RETURN_IF_ERROR(digest);
  if (!SyncDirectory(state_directory_ + "/data") || !SyncDirectory(state_directory_)) {
    return CannotKeep(path);
  }
  content.ConfirmDigest(*digest);
  return file;
}

Result<FilePtr> BlobStore::Open(const Content& content) const {
  return OpenLocalFile(BlobPath(state_directory_, content.id(), kDurableFile));
}

void BlobStore::RemoveUnnamed() {
  for (const std::string& id : store_.UnnamedContents()) {
    // The content's writer may have named it just before it unlocked the file.
    const std::optional<KeyedMutex::Guard> guard = busy_files_.TryLock(id);
    if (!guard || !store_.UnnamedContents().contains(id)) continue;
    const std::string path = BlobPath(state_directory_, id, kDurableFile);
    if (unlink(path.c_str()) != 0 && errno != ENOENT) continue;
    std::ignore = store_.RemoveContent(id);
    const MutexLock lock(mutex_);
    charges_.erase(id);
  }
}

void BlobStore::Charge(const std::string& content_id, Quota::Charge charge) {
  const MutexLock lock(mutex_);
  charges_[content_id] = {durable_.ForceCharge(charge.get()), std::move(charge)};
}

}  // namespace resident::server

#include "server/store/blob_store.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "server/sources/local.h"
#include "server/store/sync_directory.h"

namespace resident::server {
namespace {

Failure CannotKeep(const std::string& path) {
  return Fail(kStateFailed, "cannot keep the dataset in ", Quote(path), ": ", ErrnoText(),
              ". Make room there, or do without durable.");
}

}  // namespace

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

Result<Owned<std::string>> BlobStore::Keep(Content& content, const Memory& memory) {
  std::unique_lock lock(mutex_);
  writing_.insert(content.id());
  lock.unlock();
  Owned<std::string> kept(content.id(), [this](const std::string& id) {
    std::unique_lock ending(mutex_);
    writing_.erase(id);
    ending.unlock();
    Sweep();
  });
  RETURN_IF_ERROR(store_.Announce(content));
  ASSIGN_OR_RETURN(const Digest digest, Write(content, memory));
  content.Confirm(digest);
  return kept;
}

Result<FilePtr> BlobStore::Open(const Content& content) const {
  return OpenLocalFile(PathOf(content.id()));
}

void BlobStore::Sweep() {
  const std::scoped_lock lock(mutex_);
  const Result<std::vector<std::string>> unnamed = store_.Unnamed();
  bool failed = !unnamed;
  for (const std::string& id : unnamed.value_or(std::vector<std::string>())) {
    if (writing_.contains(id)) continue;
    failed |= (unlink(PathOf(id).c_str()) != 0 && errno != ENOENT) || !store_.Forget(id);
  }
  behind_ = failed;
}

Result<Digest> BlobStore::Write(const Content& content, const Memory& memory) const {
  const std::string path = PathOf(content.id());
  mkdir(directory_.c_str(), 0700);
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) return CannotKeep(path);

  Digest digest;
  Hasher hasher;
  const auto append = [&](std::span<const std::byte> block) -> Status {
    hasher.Add(block);
    digest.push_back(hasher.Finish());
    while (!block.empty()) {
      const ssize_t written = TEMP_FAILURE_RETRY(write(file.get(), block.data(), block.size()));
      if (written < 0) return CannotKeep(path);
      block = block.subspan(written);
    }
    return {};
  };
  RETURN_IF_ERROR(memory.Read(0, content.layout().size, append));
  if (fsync(file.get()) != 0 || !Sync(directory_) || !Sync(state_directory_)) {
    return CannotKeep(path);
  }
  return digest;
}

}  // namespace resident::server

#include "server/sources/remote_file.h"

#include <atomic>

#include "server/base/keyed_mutex.h"
#include "server/sources/download.h"

namespace resident::server {
namespace {

// The size of the read window. Most headers fit in the first window, which the first reply fills.
constexpr uint64_t kLookAhead = 256 << 10;

class RemoteFile final : public File {
 public:
  RemoteFile(std::unique_ptr<const RemoteObject> object, std::unique_ptr<Download> download,
             std::string start)
      : File(object->path, object->validator.size.value_or(0)),
        object_(std::move(object)),
        // The redirect's target is included, because two targets may have the same ETag.
        identity_{Fingerprint(object_->url),
                  Fingerprint(Cat(
                      size(), " ", object_->validator.etag, " ", object_->validator.modified, " ",
                      object_->immutable
                          ? ""
                          : UrlParts::Parse(object_->target()).value_or(UrlParts()).path))},
        download_(std::move(download)),
        window_(std::move(start)) {}

  Status Read(uint64_t offset, std::span<std::byte> bytes) const override {
    ASSIGN_OR_RETURN(const KeyedMutex::Guard guard, LockDownload());
    while (!bytes.empty()) {
      if (offset < window_start_ || offset - window_start_ >= window_.size()) {
        needs_revalidation_ = true;
        if (bytes.size() >= kLookAhead) return download_->Read(offset, bytes);
        RETURN_IF_ERROR(MoveWindow(offset));
      }
      const size_t count =
          window_.copy(reinterpret_cast<char*>(bytes.data()), bytes.size(), offset - window_start_);
      bytes = bytes.subspan(count);
      offset += count;
    }
    return {};
  }

  Stream OpenStream(uint64_t end, Reading reading) const override {
    if (!object_->ranged || size() <= kLookAhead) return File::OpenStream(end, reading);
    if (const auto guard = download_mutex_.TryLock({})) download_->Disconnect();
    return [this, download = std::make_unique<Download>(*object_, end)](
               uint64_t offset, std::span<std::byte> bytes) {
      Status read = download->Read(offset, bytes);
      needs_revalidation_ = true;
      return read;
    };
  }

  void ReleaseBuffers() const override {
    const KeyedMutex::Guard guard = download_mutex_.Lock({});
    download_->Disconnect();
    std::string().swap(window_);
  }

  Seeking seeking() const override {
    return object_->ranged || size() <= kLookAhead ? Seeking::kRoundTrip : Seeking::kFromTheStart;
  }

  std::optional<FileIdentity> identity() const override { return identity_; }
  bool IsSettled() const override { return object_->settled; }

  // Makes a new request, because a file that is written in place can change during a reply.
  Status CheckUnchanged() const override {
    ASSIGN_OR_RETURN(const KeyedMutex::Guard guard, LockDownload());
    if (object_->immutable || !needs_revalidation_.exchange(false)) return {};
    Status status = download_->Revalidate();
    if (!status) needs_revalidation_ = true;
    return status;
  }

 private:
  Result<KeyedMutex::Guard> LockDownload() const {
    return download_mutex_.Lock({}, object_->origin->cancellation());
  }

  // Keeps the end of the previous window, because a step back could restart the whole download.
  Status MoveWindow(uint64_t offset) const {
    const size_t kept =
        offset == window_start_ + window_.size() ? std::min(window_.size(), kLookAhead / 4) : 0;
    std::string next = window_.substr(window_.size() - kept);
    next.resize(kept + std::min(kLookAhead, size() - offset));
    RETURN_IF_ERROR(download_->Read(offset, std::as_writable_bytes(std::span(next)).subspan(kept)));
    window_ = std::move(next);
    window_start_ = offset - kept;
    return {};
  }

  const std::unique_ptr<const RemoteObject> object_;
  const FileIdentity identity_;
  mutable std::atomic<bool> needs_revalidation_ = false;
  mutable KeyedMutex download_mutex_;  // Guards the members below, and is held during network I/O.
  const std::unique_ptr<Download> download_;
  mutable std::string window_;
  mutable uint64_t window_start_ = 0;
};

}  // namespace

Result<FilePtr> OpenRemoteFile(std::shared_ptr<HttpOrigin> origin, std::string path,
                               std::string url, const HttpOrigin::Resolution* resolution) {
  auto object = std::make_unique<RemoteObject>(std::move(origin), std::move(path), std::move(url),
                                               /*immutable=*/resolution != nullptr);
  if (resolution && !resolution->target.empty()) {
    object->redirects_to_signed_url = true;
    const MutexLock lock(object->mutex);
    object->last_target = resolution->target;
  }
  auto download = std::make_unique<Download>(*object);
  ASSIGN_OR_RETURN(std::string start, download->Open(*object, kLookAhead));
  return std::make_shared<RemoteFile>(std::move(object), std::move(download), std::move(start));
}

}  // namespace resident::server

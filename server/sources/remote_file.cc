#include "server/sources/remote_file.h"

#include <atomic>

#include "server/sources/download.h"

namespace resident::server {
namespace {

// Most headers fit the first, which comes with the reply that tells the size.
constexpr uint64_t kLookAhead = 256 << 10;

class RemoteFile final : public File {
 public:
  RemoteFile(std::unique_ptr<const Object> object, std::unique_ptr<Download> download,
             std::string start)
      : File(object->path, object->edition.size.value_or(0)),
        object_(std::move(object)),
        // Two files that a redirect chooses between may have the same ETag.
        identity_{
            Fingerprint(object_->url),
            Fingerprint(Cat(size(), " ", object_->edition.etag, " ", object_->edition.modified, " ",
                            object_->immutable
                                ? ""
                                : UrlParts::Parse(object_->target).value_or(UrlParts()).path))},
        download_(std::move(download)),
        window_(std::move(start)) {}

  Status Read(uint64_t offset, std::span<std::byte> bytes) const override {
    const std::scoped_lock lock(mutex_);
    while (!bytes.empty()) {
      if (offset < window_start_ || offset - window_start_ >= window_.size()) {
        unconfirmed_ = true;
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
    const std::scoped_lock lock(mutex_);
    download_->HangUp();
    return [this, own = std::make_unique<Download>(*object_, end)](uint64_t offset,
                                                                   std::span<std::byte> bytes) {
      Status read = own->Read(offset, bytes);
      unconfirmed_ = true;
      return read;
    };
  }

  Seeking seeking() const override {
    return object_->ranged || size() <= kLookAhead ? Seeking::kRoundTrip : Seeking::kFromTheStart;
  }

  std::optional<FileIdentity> identity() const override { return identity_; }
  bool IsSettled() const override { return object_->settled; }

  // A file that is written in place can change under a reply that has begun.
  Status CheckUnchanged() const override {
    const std::scoped_lock lock(mutex_);
    if (object_->immutable || !unconfirmed_.exchange(false)) return {};
    Status confirmed = download_->Confirm();
    if (!confirmed) unconfirmed_ = true;
    return confirmed;
  }

 private:
  // It keeps the end of the last, because a step back could mean downloading it all again.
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

  const std::unique_ptr<const Object> object_;
  const FileIdentity identity_;
  mutable std::atomic<bool> unconfirmed_ = false;
  mutable std::mutex mutex_;
  const std::unique_ptr<Download> download_;
  mutable std::string window_;
  mutable uint64_t window_start_ = 0;
};

}  // namespace

Result<FilePtr> OpenRemoteFile(std::shared_ptr<HttpOrigin> site, std::string path, std::string url,
                               bool immutable) {
  auto object =
      std::make_unique<Object>(std::move(site), std::move(path), std::move(url), immutable);
  auto download = std::make_unique<Download>(*object);
  ASSIGN_OR_RETURN(std::string start, download->Begin(*object, kLookAhead));
  return std::make_shared<RemoteFile>(std::move(object), std::move(download), std::move(start));
}

}  // namespace resident::server

#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "common/digest.h"
#include "server/sources/http_origin.h"

namespace resident::server {

// The reply headers that identify one version of a remote object.
struct ObjectValidator {
  std::optional<uint64_t> size;
  std::string etag;
  std::string modified;

  bool operator==(const ObjectValidator&) const = default;
};

// An object on an HTTP server, as its first reply described it. Thread-safe after Download::Open.
struct RemoteObject {
  // Where the URL last redirected to, or the URL itself.
  std::string target() const {
    const MutexLock lock(mutex);
    return last_target.value_or(url);
  }

  std::shared_ptr<HttpOrigin> origin;
  std::string path;  // The URL without secrets, for messages.
  std::string url;
  bool immutable = false;                // The URL names a commit.
  bool redirects_to_signed_url = false;  // See HttpOrigin::Resolve.

  ObjectValidator validator;
  bool ranged = false;   // The server supports ranges, and the validator would reveal a change.
  bool settled = false;  // See File::IsSettled.
  std::optional<Quota::Charge> unsized_charge;  // The object's size, if its reply had no length.

  mutable Mutex mutex;
  mutable std::optional<std::string> last_target GUARDED_BY(mutex);
};

// Reads a remote object, and resumes when a connection drops. It fails with SOURCE_CHANGED rather
// than mix the bytes of two versions. Not thread-safe.
class Download {
 public:
  // `end` is the offset at which the caller expects to stop reading.
  explicit Download(const RemoteObject& object, uint64_t end = 0)
      : object_(object), expected_end_(end) {}

  // Makes the first request, and fills in the rest of `object`, which must be the constructor's.
  // Returns the object's first bytes, up to `max_size`.
  Result<std::string> Open(RemoteObject& object, uint64_t max_size);

  Status Read(uint64_t offset, std::span<std::byte> bytes);

  // Makes one more request, and fails with SOURCE_CHANGED if the object has changed.
  Status Revalidate();

  // Returns the connection to the pool until the next read.
  void Disconnect();

 private:
  Status Retry(const std::function<Status()>& attempt);
  Result<std::string> GetFromOwnUrl(const std::string& range);
  Status Request(const std::string& range);
  Status RequestAt(uint64_t offset, uint64_t size);
  Result<std::string> TryToOpen(RemoteObject& object, uint64_t max_size);
  Result<size_t> TryToRead(uint64_t offset, std::span<std::byte> bytes);
  Result<size_t> Receive(std::span<std::byte> bytes);

  Connection& reply() const { return *connection_.get(); }

  const RemoteObject& object_;
  const uint64_t expected_end_;
  HttpOrigin::PooledConnection connection_;
  ObjectValidator validator_;      // The current reply's validator.
  uint64_t position_ = 0;          // The offset of the reply's next byte.
  uint64_t reply_end_ = 0;         // The offset just past the reply's last byte.
  uint64_t sequential_bytes_ = 0;  // How much has been read since the last seek.

  // Without ranges, each reply starts at offset zero and must repeat the earlier replies' bytes.
  // The map holds the hash of what each earlier reply delivered, keyed by that length.
  std::map<uint64_t, Hash> prefix_hashes_;
  Hasher hasher_;
};

}  // namespace resident::server

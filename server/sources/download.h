#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "common/digest.h"
#include "server/sources/http_origin.h"

namespace resident::server {

// What a reply says of the object that it is from.
struct ObjectValidator {
  std::optional<uint64_t> size;
  std::string etag;
  std::string modified;

  bool operator==(const ObjectValidator&) const = default;
};

// An object on a site, as it was at first sight. Thread-safe after Download::Begin.
struct Object {
  std::shared_ptr<HttpOrigin> site;
  std::string path;  // As File::path.
  std::string url;
  bool immutable = false;  // The URL names a commit.

  ObjectValidator edition;
  bool ranged = false;   // Parts can be asked for, and would show if they were of another edition.
  bool settled = false;  // As File::IsSettled.

  mutable std::mutex mutex;
  mutable std::string target;  // Where the URL last led.
};

// Reads an object, and goes on where it was when a connection drops. It fails with SOURCE_CHANGED
// rather than give bytes of two editions. Not thread-safe.
class Download {
 public:
  // `end` is how far it will probably be read.
  explicit Download(const Object& object, uint64_t end = 0) : object_(object), end_(end) {}

  // Fills in the rest of its own object. Returns up to `most` bytes from the start.
  Result<std::string> Begin(Object& object, uint64_t most);

  Status Read(uint64_t offset, std::span<std::byte> bytes);

  // Asks whether the edition is still the same.
  Status Confirm();

  // Lets go of the connection until the next read.
  void HangUp();

 private:
  Status Retry(const std::function<Status()>& attempt);
  Status Ask(const std::string& range);
  Status AskAgain(uint64_t offset, uint64_t size);
  Result<std::string> TryToBegin(Object& object, uint64_t most);
  Result<size_t> TryToRead(uint64_t offset, std::span<std::byte> bytes);
  Result<size_t> Take(std::span<std::byte> bytes);

  Connection& reply() const { return *connection_.get(); }

  const Object& object_;
  const uint64_t end_;
  HttpOrigin::Borrowed connection_;
  ObjectValidator edition_;  // The reply's,
  uint64_t position_ = 0;    // of which this byte comes next,
  uint64_t limit_ = 0;       // and this one no more.
  uint64_t run_ = 0;         // How much has been read without a jump.

  // Without ranges, each reply begins at the start and must repeat those before it. These are the
  // hashes of what they gave, by their lengths.
  std::map<uint64_t, Hash> earlier_;
  Hasher hasher_;
};

}  // namespace resident::server

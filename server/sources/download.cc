#include "server/sources/download.h"

#include <curl/curl.h>

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "server/sources/file.h"

namespace resident::server {
namespace {

constexpr uint64_t kMaxSkip = 1 << 20;  // Skipping more takes longer than a new request.
constexpr uint64_t kMaxReadAhead = 64 << 20;

// Larger sizes are treated as unknown, so that sums of sizes cannot overflow.
constexpr uint64_t kMaxObjectSize = uint64_t{1} << 60;

std::optional<uint64_t> ParseSize(std::string_view text) {
  uint64_t number = 0;
  return absl::SimpleAtoi(text, &number) && number < kMaxObjectSize ? std::optional(number)
                                                                    : std::nullopt;
}

// A second write to a freshly written object could leave its timestamp and nginx's ETag unchanged.
bool HasOldTimestamp(const Connection& reply) {
  const time_t modified = curl_getdate(reply.header("Last-Modified").c_str(), nullptr);
  return modified >= 0 &&
         modified < curl_getdate(reply.header("Date").c_str(), nullptr) - kTimestampStepSeconds;
}

// Requests ask for no compression, but an object store sends an object as it was uploaded.
Status CheckUncompressed(const Connection& reply) {
  const std::string encoding = absl::AsciiStrToLower(reply.header("Content-Encoding"));
  for (const char* compression : {"gzip", "br", "zstd", "deflate", "compress"}) {
    if (!encoding.contains(compression)) continue;
    return Fail(kSourceUnsupported, "it is sent with the Content-Encoding ", Quote(encoding),
                ". Store it uncompressed, or download it");
  }
  return {};
}

}  // namespace

Result<std::string> Download::Open(RemoteObject& object, uint64_t max_size) {
  std::string start;
  RETURN_IF_ERROR(Retry([&]() -> Status {
    ASSIGN_OR_RETURN(start, TryToOpen(object, max_size));
    return {};
  }));
  Disconnect();
  return start;
}

Status Download::Read(uint64_t offset, std::span<std::byte> bytes) {
  if (offset != position_) sequential_bytes_ = 0;
  while (!bytes.empty()) {
    RETURN_IF_ERROR(Retry([&]() -> Status {
      ASSIGN_OR_RETURN(const size_t count, TryToRead(offset, bytes));
      bytes = bytes.subspan(count);
      offset += count;
      sequential_bytes_ += count;
      return {};
    }));
    object_.origin->NoteProgress();
  }
  if (position_ == reply_end_) Disconnect();
  return {};
}

Status Download::Revalidate() {
  std::byte first{};
  Disconnect();
  const Status status = Read(0, {&first, 1});
  Disconnect();
  return status;
}

void Download::Disconnect() {
  if (connection_.get() && !object_.ranged && position_ > 0)
    prefix_hashes_[position_] = hasher_.Peek();
  connection_ = {};
}

Status Download::Retry(const std::function<Status()>& attempt) {
  return object_.origin->Retry(object_.path, [&](RetryAfter& wait) {
    Status status = attempt();
    if (status) return status;
    if (connection_.get()) wait = reply().retry_after();
    // Disconnect must not record the hash of a changed object.
    if (status.error().Is(kSourceChanged)) position_ = 0;
    Disconnect();
    return status;
  });
}

Result<std::string> Download::GetFromOwnUrl(const std::string& range) {
  HttpOrigin& origin = *object_.origin;
  if (!object_.redirects_to_signed_url) return origin.Get(reply(), object_.url, range);
  ASSIGN_OR_RETURN(const auto resolved, origin.Resolve(reply(), object_.url, /*is_head=*/false));
  return origin.Get(reply(), resolved.target.empty() ? object_.url : resolved.target, range);
}

// Tries the last redirect's target first, which saves a round trip and spares the origin's rate
// limit. The target may have expired, so the object's own URL is the fallback.
Status Download::Request(const std::string& range) {
  Disconnect();
  connection_ = object_.origin->AcquireConnection();
  position_ = reply_end_ = 0;
  hasher_.Finish();
  const std::string target = object_.target();
  Result<std::string> found =
      target == object_.url ? GetFromOwnUrl(range) : object_.origin->Get(reply(), target, range);
  if (!found && target != object_.url && !found.error().Is(kSourceUnavailable)) {
    found = GetFromOwnUrl(range);
  }
  {
    const MutexLock lock(object_.mutex);
    object_.last_target = found.value_or(object_.url);
  }
  RETURN_IF_ERROR(found);
  RETURN_IF_ERROR(CheckUncompressed(reply()));

  validator_ = {reply().length(), reply().header("ETag"), reply().header("Last-Modified")};
  if (object_.immutable) validator_ = {validator_.size};  // Mirrors may differ in the rest.
  reply_end_ = validator_.size.value_or(kMaxObjectSize);
  if (reply().status() == 416) validator_.size = reply_end_ = 0;
  if (reply().status() != 206) return {};

  const std::vector<std::string> words =  // "bytes FIRST-LAST/SIZE"
      absl::StrSplit(reply().header("Content-Range"), absl::ByAnyChar(" -/"));
  const auto first = words.size() == 4 ? ParseSize(words[1]) : std::nullopt;
  const auto last = words.size() == 4 ? ParseSize(words[2]) : std::nullopt;
  if (!first || !last || *last < *first || range.empty() || (*first > 0 && !object_.ranged)) {
    return Fail(kSourceUnreadable, "the reply has an invalid Content-Range");
  }
  position_ = *first;
  reply_end_ = *last + 1;
  validator_.size = ParseSize(words[3]);
  return {};
}

Status Download::RequestAt(uint64_t offset, uint64_t size) {
  const uint64_t ahead =
      offset < expected_end_ ? expected_end_ - offset : std::min(sequential_bytes_, kMaxReadAhead);
  const uint64_t end = std::min(offset + std::max(size, ahead), object_.validator.size.value_or(0));
  RETURN_IF_ERROR(Request(object_.ranged ? Cat(offset, "-", end - 1) : ""));
  if (!validator_.size) validator_.size = object_.validator.size;
  if (validator_ != object_.validator) return ChangedMeanwhile(object_.path);
  if (position_ <= offset && offset < reply_end_) return {};
  return Fail(kSourceUnreadable, "the reply does not have the range that was requested");
}

Result<std::string> Download::TryToOpen(RemoteObject& object, uint64_t max_size) {
  object.ranged = false;
  RETURN_IF_ERROR(Request(Cat("0-", max_size - 1)));
  if (reply().status() == 206 && !validator_.size) RETURN_IF_ERROR(Request(""));
  prefix_hashes_.clear();
  const bool strong = !validator_.etag.empty() && !validator_.etag.starts_with("W/");
  const bool hashed = !reply().header("x-amz-request-id").empty();  // S3's ETag is a content hash.
  object.settled = object.immutable || HasOldTimestamp(reply()) ||
                   (strong && (hashed || validator_.modified.empty()));
  object.ranged = reply().status() == 206 && (strong || object.settled);
  object.validator = validator_;

  std::string start(std::min(max_size, reply_end_), 0);
  const std::span buffer = std::as_writable_bytes(std::span(start));
  // A reply without a length is read to its end, only to learn the size.
  std::vector<std::byte> rest(validator_.size ? 0 : kMaxSkip);
  while (position_ < start.size() || !validator_.size) {
    const Result<size_t> count =
        Receive(position_ < start.size() ? buffer.subspan(position_) : rest);
    if (!count && (!validator_.size || count.error().Is(kCancelled))) return Failure(count.error());
    if (count.value_or(0) == 0) break;  // A later read requests whatever is missing.
    if (validator_.size) continue;
    object.unsized_charge.reset();
    ASSIGN_OR_RETURN(object.unsized_charge, object.origin->ChargeUnsized(position_));
  }
  object.validator.size = validator_.size.value_or(position_);
  start.resize(std::min({start.size(), position_, *object.validator.size}));
  return start;
}

Result<size_t> Download::TryToRead(uint64_t offset, std::span<std::byte> bytes) {
  if (!connection_.get() || offset < position_ || offset >= reply_end_ ||
      (object_.ranged && offset - position_ > kMaxSkip)) {
    RETURN_IF_ERROR(RequestAt(offset, bytes.size()));
  }
  std::vector<std::byte> skipped(std::min(offset - position_, kMaxSkip));
  for (bool arrived = false; !arrived;) {
    arrived = position_ == offset;
    const std::span into = arrived ? bytes : std::span(skipped);
    ASSIGN_OR_RETURN(
        const size_t count,
        Receive(into.first(std::min(into.size(), (arrived ? reply_end_ : offset) - position_))));
    if (count == 0) return Fail(kSourceUnavailable, "the reply ended early");
  }
  return position_ - offset;
}

Result<size_t> Download::Receive(std::span<std::byte> bytes) {
  const auto next = prefix_hashes_.upper_bound(position_);
  if (next != prefix_hashes_.end())
    bytes = bytes.first(std::min(bytes.size(), next->first - position_));
  ASSIGN_OR_RETURN(const size_t count, reply().Receive(bytes));
  position_ += count;
  if (object_.ranged) return count;
  hasher_.Add(bytes.first(count));
  if (next == prefix_hashes_.end() || next->first != position_ || next->second == hasher_.Peek())
    return count;
  return ChangedMeanwhile(object_.path);
}

}  // namespace resident::server

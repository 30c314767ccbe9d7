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

constexpr uint64_t kMaxSkip = 1 << 20;  // Reading past more would take longer than a request.
constexpr uint64_t kMaxReadAhead = 64 << 20;

// Other sizes are taken as unknown, so that no sum with one overflows.
constexpr uint64_t kMaxObjectSize = uint64_t{1} << 60;

std::optional<uint64_t> NumberIn(std::string_view text) {
  uint64_t number = 0;
  return absl::SimpleAtoi(text, &number) && number < kMaxObjectSize ? std::optional(number)
                                                                    : std::nullopt;
}

// With a timestamp from this very second, a second write could leave it and nginx's ETag the same.
bool IsOld(const Connection& reply) {
  const time_t modified = curl_getdate(reply.header("Last-Modified").c_str(), nullptr);
  return modified >= 0 &&
         modified < curl_getdate(reply.header("Date").c_str(), nullptr) - kTimestampStepSeconds;
}

// None is asked for, but a store sends an object as it was uploaded.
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

Result<std::string> Download::Begin(Object& object, uint64_t most) {
  std::string start;
  RETURN_IF_ERROR(Retry([&]() -> Status {
    ASSIGN_OR_RETURN(start, TryToBegin(object, most));
    return {};
  }));
  HangUp();
  return start;
}

Status Download::Read(uint64_t offset, std::span<std::byte> bytes) {
  if (offset != position_) run_ = 0;
  while (!bytes.empty()) {
    RETURN_IF_ERROR(Retry([&]() -> Status {
      ASSIGN_OR_RETURN(const size_t count, TryToRead(offset, bytes));
      bytes = bytes.subspan(count);
      offset += count;
      run_ += count;
      return {};
    }));
    object_.site->NoteProgress();
  }
  if (position_ == limit_) HangUp();
  return {};
}

Status Download::Confirm() {
  std::byte first{};
  HangUp();
  const Status status = Read(0, {&first, 1});
  HangUp();
  return status;
}

void Download::HangUp() {
  if (connection_.get() && !object_.ranged && position_ > 0) earlier_[position_] = hasher_.Peek();
  connection_ = {};
}

Status Download::Retry(const std::function<Status()>& attempt) {
  return object_.site->Retry(object_.path, [&](std::chrono::seconds& wait) {
    Status status = attempt();
    if (status) return status;
    if (connection_.get()) wait = reply().retry_after();
    if (status.error().Is(kSourceChanged))
      position_ = 0;  // It must not count as the first edition.
    HangUp();
    return status;
  });
}

// Going straight to the target spares a round trip and the site's rate limit, but it may expire.
Status Download::Ask(const std::string& range) {
  HangUp();
  connection_ = object_.site->Borrow();
  position_ = limit_ = 0;
  hasher_.Finish();
  std::unique_lock lock(object_.mutex);
  const std::string target = object_.target.empty() ? object_.url : object_.target;
  lock.unlock();
  Result<std::string> found = object_.site->Get(reply(), target, range);
  if (!found && target != object_.url && !found.error().Is(kSourceUnavailable)) {
    found = object_.site->Get(reply(), object_.url, range);
  }
  lock.lock();
  object_.target = found.value_or("");
  lock.unlock();
  RETURN_IF_ERROR(found);
  RETURN_IF_ERROR(CheckUncompressed(reply()));

  edition_ = {reply().length(), reply().header("ETag"), reply().header("Last-Modified")};
  if (object_.immutable) edition_ = {edition_.size};  // Its mirrors need not agree on the others.
  limit_ = edition_.size.value_or(kMaxObjectSize);
  if (reply().status() == 416) edition_.size = limit_ = 0;
  if (reply().status() != 206) return {};

  const std::vector<std::string> words =  // "bytes FIRST-LAST/SIZE"
      absl::StrSplit(reply().header("Content-Range"), absl::ByAnyChar(" -/"));
  const auto first = words.size() == 4 ? NumberIn(words[1]) : std::nullopt;
  const auto last = words.size() == 4 ? NumberIn(words[2]) : std::nullopt;
  if (!first || !last || *last < *first || range.empty() || (*first > 0 && !object_.ranged)) {
    return Fail(kSourceUnreadable, "it sent a part with an impossible Content-Range");
  }
  position_ = *first;
  limit_ = *last + 1;
  edition_.size = NumberIn(words[3]);
  return {};
}

Status Download::AskAgain(uint64_t offset, uint64_t size) {
  const uint64_t ahead = offset < end_ ? end_ - offset : std::min(run_, kMaxReadAhead);
  const uint64_t end = std::min(offset + std::max(size, ahead), object_.edition.size.value_or(0));
  RETURN_IF_ERROR(Ask(object_.ranged ? Cat(offset, "-", end - 1) : ""));
  if (!edition_.size) edition_.size = object_.edition.size;
  if (edition_ != object_.edition) return ChangedMeanwhile(object_.path);
  if (position_ <= offset && offset < limit_) return {};
  return Fail(kSourceUnreadable, "it sent another range than it was asked for");
}

Result<std::string> Download::TryToBegin(Object& object, uint64_t most) {
  object.ranged = false;
  RETURN_IF_ERROR(Ask(Cat("0-", most - 1)));
  if (reply().status() == 206 && !edition_.size) RETURN_IF_ERROR(Ask(""));
  earlier_.clear();
  const bool strong = !edition_.etag.empty() && !edition_.etag.starts_with("W/");
  const bool hashed = !reply().header("x-amz-request-id").empty();  // S3's ETag is of the bytes.
  object.settled =
      object.immutable || IsOld(reply()) || (strong && (hashed || edition_.modified.empty()));
  object.ranged = reply().status() == 206 && (strong || object.settled);
  object.edition = edition_;

  std::string start(std::min(most, limit_), 0);
  const std::span buffer = std::as_writable_bytes(std::span(start));
  std::vector<std::byte> rest(edition_.size ? 0 : kMaxSkip);  // Only reading it tells its size.
  while (position_ < start.size() || !edition_.size) {
    const Result<size_t> count = Take(position_ < start.size() ? buffer.subspan(position_) : rest);
    if (!count && !edition_.size) return Failure(count.error());
    if (count.value_or(0) == 0) break;  // A read will ask for what is missing.
  }
  object.edition.size = edition_.size.value_or(position_);
  start.resize(std::min({start.size(), position_, *object.edition.size}));
  return start;
}

Result<size_t> Download::TryToRead(uint64_t offset, std::span<std::byte> bytes) {
  if (!connection_.get() || offset < position_ || offset >= limit_ ||
      (object_.ranged && offset - position_ > kMaxSkip)) {
    RETURN_IF_ERROR(AskAgain(offset, bytes.size()));
  }
  std::vector<std::byte> skipped(std::min(offset - position_, kMaxSkip));
  for (bool arrived = false; !arrived;) {
    arrived = position_ == offset;
    const std::span into = arrived ? bytes : std::span(skipped);
    ASSIGN_OR_RETURN(
        const size_t count,
        Take(into.first(std::min(into.size(), (arrived ? limit_ : offset) - position_))));
    if (count == 0) return Fail(kSourceUnavailable, "its reply ended early");
  }
  return position_ - offset;
}

Result<size_t> Download::Take(std::span<std::byte> bytes) {
  const auto next = earlier_.upper_bound(position_);
  if (next != earlier_.end()) bytes = bytes.first(std::min(bytes.size(), next->first - position_));
  ASSIGN_OR_RETURN(const size_t count, reply().Receive(bytes));
  position_ += count;
  if (object_.ranged) return count;
  hasher_.Add(bytes.first(count));
  if (next == earlier_.end() || next->first != position_ || next->second == hasher_.Peek())
    return count;
  return ChangedMeanwhile(object_.path);
}

}  // namespace resident::server
